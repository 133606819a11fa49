//! One method for each FUSE request.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use fuser::*;

use super::convert::{self, answer_attr, answer_empty, answer_entry, call};
use super::session::Handshake;
use super::{Adapter, FullHook};
use crate::bookie::{Patience, ReadError};
use crate::catalog::{Body, Names};
use crate::config::MAX_ENTRY;
use crate::fs::stream::protocol;
use crate::fs::{self, Attr, BOOKIE_DIR, Call, Error, Fs, HandleId, Listed, NewNode, SetAttr};
use crate::ids::Ino;
use crate::report;
use crate::space::Refusal;

/// Through the page cache a write can arrive in pieces, and a reader beside a writer can see NULs.
const DIRECT: FopenFlags = FopenFlags::FOPEN_DIRECT_IO.union(FopenFlags::FOPEN_NOFLUSH);

const SMALL_READ: u32 = 32 << 10;

fn ino(number: INodeNo) -> Ino {
    Ino(number.0)
}

fn is_report(dir: INodeNo, name: &OsStr) -> bool {
    report::owns(ino(dir)) || (ino(dir), name.as_bytes()) == (Ino::ROOT, BOOKIE_DIR)
}

impl Adapter {
    fn attr(&self, ino: Ino) -> fs::Result<Attr> {
        if report::owns(ino) { self.reports.attr(ino).ok_or(Error::NotFound) } else { self.fs.attr(ino) }
    }

    /// The error for a change to the reports.
    fn hands_off(&self, request: &Request) -> Errno {
        let error = Error::forbidden("its files only report; commands go to .bookie/control");
        self.fs.explain(&call(request), "change .bookie", &error);
        error.into()
    }

    fn make(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        node: NewNode,
        mode: u32,
        reply: ReplyEntry,
    ) {
        if is_report(dir, name) {
            return reply.error(self.hands_off(request));
        }
        let name = name.to_owned();
        let step =
            move |fs: &Fs, call: &Call| fs.make(call, ino(dir), name.as_bytes(), node.clone(), mode as u16);
        self.change(call(request), step, |outcome| answer_entry(reply, outcome));
    }

    fn remove(&self, request: &Request, dir: INodeNo, name: &OsStr, is_dir: bool, reply: ReplyEmpty) {
        if is_report(dir, name) {
            return reply.error(self.hands_off(request));
        }
        let name = name.to_owned();
        let step = move |fs: &Fs, call: &Call| fs.remove(call, ino(dir), name.as_bytes(), is_dir);
        self.change(call(request), step, |outcome| answer_empty(reply, outcome));
    }

    /// `add` says false once the reply is full.
    fn list(&self, dir: Ino, after: u64, sizes: bool, mut add: impl FnMut(Listed) -> bool) -> fs::Result<()> {
        if dir == report::DIR {
            let files = self.reports.files().map(|(file, name, _)| (name, file.ino()));
            for (place, (name, ino)) in (1..).zip([(".", dir), ("..", Ino::ROOT)].into_iter().chain(files)) {
                if place > after && !add(Listed { place, name: name.as_bytes(), attr: self.attr(ino)? }) {
                    break;
                }
            }
            return Ok(());
        }
        let shown = dir == Ino::ROOT && after < Names::FIRST_PLACE && !self.fs.bookie.settings().hide_bookie;
        let mut reports = self.reports.attr(report::DIR).filter(|_| shown);
        let mut add_reports = |add: &mut dyn FnMut(Listed) -> bool| {
            reports
                .take()
                .is_none_or(|attr| add(Listed { place: Names::FIRST_PLACE, name: BOOKIE_DIR, attr }))
        };
        let mut room = true;
        self.fs.list(dir, after, sizes, |listed| {
            room = (listed.place < Names::FIRST_PLACE || add_reports(&mut add)) && add(listed);
            room
        })?;
        _ = room && add_reports(&mut add);
        Ok(())
    }

    fn open_report(&self, request: &Request, file: report::File, writes: bool, reply: ReplyOpen) {
        if writes && file != report::File::Control {
            return reply.error(self.hands_off(request));
        }
        let (reports, rendered, handle) =
            (self.reports.clone(), self.rendered.clone(), call(request).request);
        self.reporter.run(move || {
            let text = Arc::new(reports.render(file));
            rendered.lock().insert(handle, text);
            reply.opened(FileHandle(handle), DIRECT);
        });
    }

    fn read_report(&self, file: report::File, handle: FileHandle, offset: u64, size: u32, reply: ReplyData) {
        let (reports, rendered) = (self.reports.clone(), self.rendered.clone());
        self.reporter.run(move || {
            let known = rendered.lock().get(&handle.0).cloned();
            // What an earlier worker rendered is gone, and the rest of a new text would not fit its start.
            let Some(text) = known.or_else(|| (offset == 0).then(|| Arc::new(reports.render(file)))) else {
                return reply.error(Errno::ESTALE);
            };
            rendered.lock().insert(handle.0, text.clone());
            let rest = text.as_bytes().get(offset as usize..).unwrap_or_default();
            reply.data(&rest[..rest.len().min(size as usize)]);
        });
    }

    fn sync(&self, reply: ReplyEmpty) {
        self.fs.bookie.after_sync(|outcome| answer_empty(reply, outcome.clone().map_err(|_| Error::Io)));
    }
}

/// Answers a read, or hands the reply back if that would take a disk.
fn read(
    fs: &Fs,
    ino: Ino,
    (offset, size): (u64, u32),
    direct: bool,
    patience: Patience,
    reply: ReplyData,
) -> Option<ReplyData> {
    let mut pieces = Vec::new();
    match fs.read(ino, offset, size.into(), patience, &mut pieces) {
        Err(ReadError::WouldWait) => return Some(reply),
        // A direct reader gets what comes before damage, and the error at its next read. The page
        // cache would take a short answer for the end of the file.
        Err(error) if pieces.is_empty() || !direct => reply.error(Error::from(error).into()),
        _ if pieces.len() > 512 => {
            reply.data(&pieces.iter().map(|piece| piece.bytes()).collect::<Vec<_>>().concat())
        }
        _ => reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece.bytes())).collect::<Vec<_>>()),
    }
    None
}

/// Answers a write, once it is durable if it has to be.
fn answer_write(
    fs: &Arc<Fs>,
    call: Call,
    outcome: fs::Result<bool>,
    len: u32,
    reply: ReplyWrite,
    on_full: &FullHook,
) {
    match outcome {
        Ok(false) => {
            reply.written(len);
            fs.answered(&call);
        }
        Ok(true) => {
            let later = fs.clone();
            fs.bookie.after_sync(move |outcome| {
                if outcome.is_ok() {
                    reply.written(len)
                } else {
                    reply.error(Error::Io.into())
                }
                later.answered(&call);
            });
        }
        Err(error) => {
            let full = matches!(error, Error::Refused(Refusal::NoSpace(_)));
            reply.error(error.into());
            if full {
                on_full();
            }
        }
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_ATOMIC_O_TRUNC
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_READDIRPLUS_AUTO
            | InitFlags::FUSE_PARALLEL_DIROPS;
        // Neither can fail: the flags are the kernel's own, and the size is in fuser's range.
        let _ = config.add_capabilities(wanted & config.capabilities());
        let _ = config.set_max_write(MAX_ENTRY as u32);
        (self.on_init)(Handshake {
            minor: config.kernel_abi().1,
            capabilities: config.capabilities().bits(),
        });
        Ok(())
    }

    fn lookup(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = match (ino(dir), name.as_bytes()) {
            (Ino::ROOT, BOOKIE_DIR) => self.attr(report::DIR),
            (report::DIR, name) => self.reports.lookup(name).ok_or(Error::NotFound),
            (dir, name) => self.fs.lookup(dir, name),
        };
        answer_entry(reply, found);
        self.linger.for_next_request();
    }

    fn forget(&self, _: &Request, number: INodeNo, _: u64) {
        self.fs.forget(ino(number));
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer_attr(reply, self.attr(ino(number)));
        self.linger.for_next_request();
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
        let (call, ino) = (call(request), ino(number));
        if report::File::at(ino) == Some(report::File::Control) && (mode, uid, gid) == (None, None, None) {
            return answer_attr(reply, self.attr(ino));
        }
        if report::owns(ino) || ino == Ino::RETIRED {
            return reply.error(self.hands_off(request));
        }
        let [atime, mtime] = [atime, mtime].map(|time| time.map(|time| convert::time(time, call.now)));
        let (mode, handle) = (mode.map(|mode| mode as u16 & 0o7777), handle.map(|handle| HandleId(handle.0)));
        let set = SetAttr { mode, uid, gid, size, atime, mtime, handle, drop_privileges };
        self.change(call, move |fs, call| fs.set_attr(call, ino, set), |outcome| answer_attr(reply, outcome));
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        match self.attr(ino(number)).map(|attr| attr.inode.body) {
            Ok(Body::Symlink(target)) => reply.data(&target),
            Ok(_) => reply.error(Errno::EINVAL),
            Err(error) => reply.error(error.into()),
        }
    }

    fn mknod(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let node = match mode & libc::S_IFMT {
            libc::S_IFREG => NewNode::File,
            libc::S_IFIFO => NewNode::Other(Body::Fifo),
            libc::S_IFSOCK => NewNode::Other(Body::Socket),
            _ => {
                let error = Error::forbidden("the mount is nodev; keep device nodes elsewhere");
                self.fs.explain(
                    &call(request),
                    &format!("create {}", crate::text::escape(name.as_bytes())),
                    &error,
                );
                return reply.error(error.into());
            }
        };
        self.make(request, dir, name, node, mode, reply);
    }

    fn mkdir(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, dir, name, NewNode::Other(Body::Directory), mode, reply);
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
        self.make(
            request,
            dir,
            name,
            NewNode::Other(Body::Symlink(target.as_os_str().as_bytes().into())),
            0o777,
            reply,
        );
    }

    fn unlink(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, dir, name, false, reply);
    }

    fn rmdir(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, dir, name, true, reply);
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
        if is_report(dir, name) || is_report(new_dir, new_name) {
            return reply.error(self.hands_off(request));
        }
        if !flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            return reply.error(Errno::EINVAL);
        }
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        let step = move |fs: &Fs, call: &Call| {
            fs.rename(
                call,
                (ino(dir), name.as_bytes()),
                (ino(new_dir), new_name.as_bytes()),
                flags.is_empty(),
            )
        };
        self.change(call(request), step, |outcome| answer_empty(reply, outcome));
    }

    fn link(&self, request: &Request, number: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if is_report(dir, name) || report::owns(ino(number)) {
            return reply.error(self.hands_off(request));
        }
        let name = name.to_owned();
        let step = move |fs: &Fs, call: &Call| fs.link(call, ino(number), ino(dir), name.as_bytes());
        self.change(call(request), step, |outcome| answer_entry(reply, outcome));
    }

    fn open(&self, request: &Request, number: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let mode = convert::open_mode(flags.0);
        if let Some(file) = report::File::at(ino(number)) {
            return self.open_report(request, file, mode.write || mode.truncate, reply);
        }
        let answer = |outcome| match outcome {
            Ok(fs::Opened { handle, immutable: true }) => {
                reply.opened(FileHandle(handle.0), FopenFlags::FOPEN_NOFLUSH)
            }
            Ok(fs::Opened { handle, .. }) => reply.opened(FileHandle(handle.0), DIRECT),
            Err(error) => reply.error(Errno::from(error)),
        };
        let (fs, call, ino) = (self.fs.clone(), call(request), ino(number));
        if !mode.read {
            return self.change(call, move |fs, call| fs.open(call, ino, mode), answer);
        }
        // The kernel must forget the size that it knows before this reader can get ahead of it.
        self.readers.run(move || {
            let opened = fs.patiently(|| fs.open(&call, ino, mode));
            fs.invalidate([ino]);
            answer(opened);
            fs.answered(&call);
        });
    }

    fn create(
        &self,
        request: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        if is_report(dir, name) {
            return reply.error(self.hands_off(request));
        }
        let (name, access) = (name.to_owned(), convert::open_mode(flags));
        let answer = |outcome: fs::Result<(Attr, HandleId)>| match outcome {
            Ok((attr, handle)) => reply.created_with_ttls(
                &convert::attr_ttl(&attr),
                &convert::ttl(&attr),
                &convert::attr(&attr),
                Generation(0),
                FileHandle(handle.0),
                DIRECT,
            ),
            Err(error) => reply.error(error.into()),
        };
        self.change(
            call(request),
            move |fs, call| fs.create(call, ino(dir), name.as_bytes(), mode as u16, access),
            answer,
        );
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        if let Some(file) = report::File::at(ino(number)) {
            return self.read_report(file, handle, offset, size, reply);
        }
        // Only a direct read names its owner.
        let (ino, range, direct) = (ino(number), (offset, size), owner.is_some());
        // Copying a large answer takes as long as several appends, which must not queue behind it.
        let reply = match size > SMALL_READ && self.writing.swap(false, Ordering::Relaxed) {
            true => Some(reply),
            false => read(&self.fs, ino, range, direct, Patience::MemoryOnly, reply),
        };
        if let Some(reply) = reply {
            let fs = self.fs.clone();
            return self.readers.run(move || drop(read(&fs, ino, range, direct, Patience::MayWait, reply)));
        }
        self.linger.for_next_request();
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
        let (call, ino, len) = (call(request), ino(number), data.len() as u32);
        if report::owns(ino) {
            let (reports, commands) = (self.reports.clone(), data.to_vec());
            // The kernel lets one write to `control` through at a time.
            return crate::bookie::spawn("control", move || {
                reports.control(&call, &commands, |outcome| match outcome {
                    Ok(()) => reply.written(len),
                    Err(error) => reply.error(error.into()),
                })
            });
        }
        self.writing.store(true, Ordering::Relaxed);
        let write = fs::Write {
            handle: HandleId(handle.0),
            offset: (flags.0 & libc::O_APPEND == 0).then_some(offset),
            drop_privileges: write_flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID),
        };
        // With direct I/O the kernel sends no fsync for these. O_SYNC includes the bit of O_DSYNC.
        let synced = flags.0 & libc::O_DSYNC != 0;
        let step = move |fs: &Fs, call: &Call, data: &[u8]| {
            fs.write(call, ino, write, data).map(|always| always || synced)
        };
        match step(&self.fs, &call, data) {
            Err(Error::Wait(_)) => {
                let (fs, data, on_full) = (self.fs.clone(), data.to_vec(), self.on_full.clone());
                self.parked.run(move || {
                    let outcome = fs.patiently(|| step(&fs, &call, &data));
                    answer_write(&fs, call, outcome, len, reply, &on_full);
                });
            }
            outcome => {
                let answered = outcome == Ok(false);
                answer_write(&self.fs, call, outcome, len, reply, &self.on_full);
                if answered {
                    self.linger.for_next_request();
                }
            }
        }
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
        if report::owns(ino(number)) {
            self.rendered.lock().remove(&handle.0);
        } else {
            // It fails only if an earlier worker has done it.
            let _ = self.fs.release(&call(request), HandleId(handle.0));
        }
        reply.ok();
        self.linger.for_next_request();
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(reply);
    }

    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(reply);
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        self.sync(reply);
    }

    fn readdir(&self, _: &Request, dir: INodeNo, _: FileHandle, after: u64, mut reply: ReplyDirectory) {
        let add = |it: Listed| {
            !reply.add(INodeNo(it.attr.ino.0), it.place, convert::kind(&it.attr), OsStr::from_bytes(it.name))
        };
        match self.list(ino(dir), after, false, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }

    fn readdirplus(
        &self,
        _: &Request,
        dir: INodeNo,
        _: FileHandle,
        after: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let add = |Listed { place, name, attr }: Listed| {
            let (ttl, attr) = (convert::attr_ttl(&attr), convert::attr(&attr));
            !reply.add(attr.ino, place, OsStr::from_bytes(name), &ttl, &attr, Generation(0))
        };
        match self.list(ino(dir), after, true, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        const UNIT: u64 = 4096;
        const SPARE_INODES: u64 = 1 << 31;
        let txn = self.fs.bookie.begin();
        let (total, available) = (txn.space().total(), txn.space().available(txn.charged()));
        let inodes = txn.catalog().inodes().len() as u64;
        drop(txn);
        let free = if available == 0 { 0 } else { (available / UNIT).max(1) };
        let name = fs::MAX_NAME as u32;
        reply.statfs(
            (total / UNIT).max(free),
            free,
            free,
            inodes + SPARE_INODES,
            SPARE_INODES,
            UNIT as u32,
            name,
            UNIT as u32,
        );
    }

    fn lseek(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        match self.fs.seek(ino(number), offset as u64, whence == libc::SEEK_HOLE) {
            Ok(offset) => reply.offset(offset as i64),
            Err(error) => reply.error(error.into()),
        }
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
        if command != protocol::COMMAND
            || report::owns(ino(number))
            || flags.contains(IoctlFlags::FUSE_IOCTL_DIR)
        {
            return reply.error(Errno::ENOTTY);
        }
        let Ok(asked) = postcard::from_bytes(input) else { return reply.error(Errno::EINVAL) };
        let lane = if matches!(asked, protocol::Request::Seal) { &self.sealers } else { &self.readers };
        let (fs, call) = (self.fs.clone(), call(request));
        lane.run(move || {
            let response = fs.patiently(|| fs.stream(&call, HandleId(handle.0), &asked));
            let mut output = Vec::new();
            crate::medium::encode(
                &response.unwrap_or_else(|error| protocol::Response::Failed(error.to_string())),
                &mut output,
            );
            reply.ioctl(0, &output);
            fs.answered(&call);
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
        // Like any regular file, it can always be read and written.
        let mut events =
            PollEvents::POLLIN | PollEvents::POLLOUT | PollEvents::POLLRDNORM | PollEvents::POLLWRNORM;
        events.set(
            PollEvents::POLLPRI,
            !report::owns(ino(number)) && self.fs.poll(&call(request), HandleId(handle.0), token) == Ok(true),
        );
        reply.poll(events);
    }

    // What is not here gets ENOSYS from fuser. The kernel remembers that, and from then on says
    // EOPNOTSUPP for xattrs and fallocate itself, and falls back for the rest.
}
