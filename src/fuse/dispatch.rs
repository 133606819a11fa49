//! fuser's interface: each request goes to its handler, with what that needs of fuser's arguments.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use fuser::*;
use nix::fcntl::FallocateFlags;

use super::convert::{self, ino};
use super::files::Read;
use super::session::Handshake;
use super::{Adapter, Handled, drain};
use crate::catalog::Body;
use crate::config::MAX_ENTRY;
use crate::events::Kind;
use crate::fs::{self, Call, HandleId, InPlaceWrite, NewNode, SetAttr, Unsupported};
use crate::ids::Ino;
use crate::tasks;
use crate::threads::while_serving;

impl Adapter {
    fn serve(&self, request: &Request, handler: impl FnOnce(Call) -> Handled) {
        let call = convert::call(request);
        if call.resent && self.fs.table.has_panicked_on(call.request) {
            let topic = format!("EIO: a request by {}", call.caller.program());
            let text = format!(
                "{topic} ({}) made the last worker panic or hang, and is not tried again",
                call.caller
            );
            self.fs.bookie.context.events.fold(Kind::Refused, topic, text);
            // The handler owns the reply, and fuser answers EIO for one that is dropped.
            return drop(handler);
        }
        let under_way = tasks::begin_request(call.request);
        let handled = while_serving(Some(call.request), || handler(call));
        drop(under_way);
        if handled == Handled::Answered {
            self.linger.for_next_request();
        }
        drain::stop_reading_if_wanted();
    }

    /// A report's handle is not in the table, and may equal one that is.
    fn in_place_file(&self, number: INodeNo, handle: HandleId) -> Option<Ino> {
        self.fs.in_place_file_of(handle).filter(|file| *file == ino(number))
    }

    /// For a request that makes an inode. The kernel leaves the umask to us, since a default ACL overrides it.
    fn serve_with_umask(&self, request: &Request, umask: u32, handler: impl FnOnce(Call) -> Handled) {
        self.serve(request, |mut call| {
            call.umask = umask as u16;
            handler(call)
        });
    }
}

// What is not here gets ENOSYS from fuser. The kernel remembers that, and from then on falls back.
impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_READDIRPLUS_AUTO
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_POSIX_ACL
            | InitFlags::FUSE_DONT_MASK;
        // Neither can fail: the flags are the kernel's own, and the size is in fuser's range.
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(MAX_ENTRY as u32);
        (self.on_init)(Handshake {
            minor: config.kernel_abi().1,
            capabilities: config.capabilities().bits(),
            enforces_acls: true,
        });
        Ok(())
    }

    fn lookup(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve(request, |call| self.on_lookup(&call, ino(dir), name.as_bytes(), reply));
    }

    fn forget(&self, request: &Request, number: INodeNo, _: u64) {
        let _under_way = tasks::begin_request(convert::call(request).request);
        self.fs.forget(ino(number));
    }

    fn getattr(&self, request: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(request, |call| convert::answer_attr(reply, self.attr(&call, ino(number))));
    }

    fn statx(
        &self,
        request: &Request,
        number: INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        self.serve(request, |call| self.on_statx(&call, ino(number), reply));
    }

    fn setattr(
        &self,
        request: &Request,
        number: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drop_privileges: bool,
        reply: ReplyAttr,
    ) {
        self.serve(request, |call| {
            let set = SetAttr {
                mode: mode.map(|mode| mode as u16 & 0o7777),
                uid,
                gid,
                size,
                atime: atime.map(|time| convert::time(time, call.now)),
                mtime: mtime.map(|time| convert::time(time, call.now)),
                handle: handle.map(|handle| HandleId(handle.0)),
                drop_privileges,
            };
            self.on_set_attr(call, ino(number), set, reply)
        });
    }

    fn readlink(&self, request: &Request, number: INodeNo, reply: ReplyData) {
        self.serve(request, |call| self.on_read_link(&call, ino(number), reply));
    }

    fn mknod(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.serve_with_umask(request, umask, |call| {
            self.on_make_node(call, ino(dir), name.as_bytes(), mode, device, reply)
        });
    }

    fn mkdir(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let node = NewNode::Other(Body::Directory);
        self.serve_with_umask(request, umask, |call| {
            self.on_make(call, ino(dir), name.as_bytes(), node, mode, reply)
        });
    }

    fn symlink(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let node = NewNode::Other(Body::Symlink(target.as_os_str().as_bytes().into()));
        self.serve(request, |call| self.on_make(call, ino(dir), name.as_bytes(), node, 0o777, reply));
    }

    fn unlink(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(request, |call| self.on_remove(call, ino(dir), name.as_bytes(), false, reply));
    }

    fn rmdir(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(request, |call| self.on_remove(call, ino(dir), name.as_bytes(), true, reply));
    }

    fn rename(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        new_dir: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let from = (ino(dir), name.as_bytes());
        let to = (ino(new_dir), new_name.as_bytes());
        self.serve(request, |call| self.on_rename(call, from, to, flags, reply));
    }

    fn link(&self, request: &Request, number: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.serve(request, |call| self.on_link(call, ino(number), ino(dir), name.as_bytes(), reply));
    }

    fn open(&self, request: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        self.serve(request, |call| self.on_open(call, ino(number), convert::open_mode(flags.0), reply));
    }

    fn create(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let access = convert::open_mode(flags);
        self.serve_with_umask(request, umask, |call| {
            self.on_create(call, ino(dir), name.as_bytes(), mode, access, reply)
        });
    }

    fn read(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // Only a direct read names its owner.
        let read =
            Read { ino: ino(number), handle: HandleId(handle.0), offset, size, is_direct: owner.is_some() };
        self.serve(request, |call| self.on_read(call, read, reply));
    }

    fn write(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        write_flags: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let handle = HandleId(handle.0);
        let drop_privileges = write_flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        if self.in_place_file(number, handle).is_some() {
            let is_writeback = write_flags.contains(WriteFlags::FUSE_WRITE_CACHE);
            let write = InPlaceWrite { offset, is_writeback, drop_privileges };
            return self.serve(request, |call| self.write_in_place(call, ino(number), write, data, reply));
        }
        let write = fs::Write { handle, offset, appends: flags.0 & libc::O_APPEND != 0, drop_privileges };
        // With direct I/O the kernel sends no fsync for these. O_SYNC includes the bit of O_DSYNC.
        let wants_sync = flags.0 & libc::O_DSYNC != 0;
        self.serve(request, |call| self.on_write(call, ino(number), write, data, wants_sync, reply));
    }

    fn release(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.serve(request, |call| self.on_release(call, ino(number), HandleId(handle.0), reply));
    }

    fn fsync(&self, request: &Request, number: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(request, |call| match self.in_place_file(number, HandleId(handle.0)) {
            Some(ino) => self.sync_in_place(call, ino, reply),
            None => self.on_sync(reply),
        });
    }

    fn fsyncdir(&self, request: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.serve(request, |_| self.on_sync(reply));
    }

    fn syncfs(&self, request: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.serve(request, |_| self.on_sync(reply));
    }

    fn readdir(&self, request: &Request, dir: INodeNo, _: FileHandle, after: u64, reply: ReplyDirectory) {
        self.serve(request, |_| self.on_list(ino(dir), after, reply));
    }

    fn readdirplus(
        &self,
        request: &Request,
        dir: INodeNo,
        _: FileHandle,
        after: u64,
        reply: ReplyDirectoryPlus,
    ) {
        self.serve(request, |_| self.on_list_with_attrs(ino(dir), after, reply));
    }

    fn getxattr(&self, request: &Request, number: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.serve(request, |_| self.on_get_xattr(ino(number), name.as_bytes(), room, reply));
    }

    fn listxattr(&self, request: &Request, number: INodeNo, room: u32, reply: ReplyXattr) {
        self.serve(request, |call| self.on_list_xattrs(&call, ino(number), room, reply));
    }

    fn setxattr(
        &self,
        request: &Request,
        number: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        self.serve(request, |call| {
            self.on_set_xattr(call, ino(number), name.as_bytes(), value, flags, reply)
        });
    }

    fn removexattr(&self, request: &Request, number: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(request, |call| self.on_remove_xattr(call, ino(number), name.as_bytes(), reply));
    }

    fn fallocate(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode);
        self.serve(request, |call| {
            self.on_allocate(call, ino(number), HandleId(handle.0), offset..offset + len, mode, reply)
        });
    }

    // Given ENOSYS, the kernel would refuse this by itself, with no event.
    fn tmpfile(
        &self,
        request: &Request,
        dir: INodeNo,
        _: u32,
        _: u32,
        _: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let error = Unsupported::TemporaryFile.into();
        let what = format!("create in {}", self.fs.bookie.catalog.describe(ino(dir)));
        self.fs.explain(&convert::call(request), &what, &error);
        reply.error(error.into());
    }

    fn statfs(&self, request: &Request, number: INodeNo, reply: ReplyStatfs) {
        self.serve(request, |_| self.on_statfs(ino(number), reply));
    }

    fn lseek(
        &self,
        request: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        self.serve(request, |call| self.on_seek(call, ino(number), offset as u64, whence, reply));
    }

    fn ioctl(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        flags: IoctlFlags,
        command: u32,
        input: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        self.serve(request, |call| {
            if flags.contains(IoctlFlags::FUSE_IOCTL_DIR) {
                return self.on_directory_ioctl(call, ino(number), command, input, reply);
            }
            self.on_ioctl(call, ino(number), HandleId(handle.0), command, input, reply)
        });
    }

    fn poll(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        notifier: PollNotifier,
        _: PollEvents,
        flags: PollFlags,
        reply: ReplyPoll,
    ) {
        let token = flags.contains(PollFlags::FUSE_POLL_SCHEDULE_NOTIFY).then(|| notifier.handle().0);
        self.serve(request, |call| self.on_poll(call, ino(number), HandleId(handle.0), token, reply));
    }
}
