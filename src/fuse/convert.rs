//! Between fuser's types and ours. This is the one place where an error becomes an errno.

use std::time::Duration;

use fuser::{
    Errno, FileAttr, FileType, Generation, INodeNo, ReplyAttr, ReplyEmpty, ReplyEntry, Request, TimeOrNow,
};

use super::Handled;
use crate::catalog::Body;
use crate::fs::{Attr, Call, Caller, Error, Limit, OpenMode, Result};
use crate::ids::{Ino, Time};
use crate::space::Refusal;

/// The kernel sets this bit in the id of a request that it sends for the second time.
pub(super) const RESENT: u64 = 1 << 63;
/// What `stdio` and `cat` take for the best size of a read or write.
const BLOCK_SIZE: u32 = 4096;

impl From<Error> for Errno {
    fn from(error: Error) -> Errno {
        match error {
            Error::NotFound => Errno::ENOENT,
            // Not ENOENT: on ESTALE the kernel looks the name up again, so `>>` creates the file anew.
            Error::Stale => Errno::ESTALE,
            Error::Exists => Errno::EEXIST,
            Error::NotDirectory => Errno::ENOTDIR,
            Error::IsDirectory => Errno::EISDIR,
            Error::NotEmpty => Errno::ENOTEMPTY,
            Error::NameTooLong => Errno::ENAMETOOLONG,
            Error::BadHandle => Errno::EBADF,
            Error::NoSuchXattr => Errno::ENODATA,
            Error::Limit(Limit::Xattrs(_)) => Errno::E2BIG,
            Error::Limit(Limit::FileSize | Limit::InPlaceSize) => Errno::EFBIG,
            Error::Limit(Limit::Links(_)) => Errno::EMLINK,
            Error::Limit(Limit::Files(_) | Limit::Quota { .. }) | Error::Refused(Refusal::Rationed) => {
                Errno::EDQUOT
            }
            Error::Limit(Limit::NamesMoved(_)) => Errno::EXDEV,
            Error::Limit(Limit::Handles | Limit::HandlesOfUser(_) | Limit::Reports { .. }) => Errno::ENFILE,
            Error::Unsupported(_) => Errno::EOPNOTSUPP,
            Error::NoMoreData => Errno::ENXIO,
            Error::Invalid(_) => Errno::EINVAL,
            Error::Forbidden(_) => Errno::EPERM,
            Error::Refused(Refusal::NoSpace(_)) => Errno::ENOSPC,
            Error::Refused(Refusal::ReadOnly(_)) => Errno::EROFS,
            Error::Io | Error::Wait => Errno::EIO,
        }
    }
}

pub fn call(request: &Request) -> Call {
    let id = request.request_id().0;
    let caller = Caller {
        uid: request.uid().unwrap_or(u32::MAX),
        gid: request.gid().unwrap_or(u32::MAX),
        pid: request.pid(),
    };
    Call::new(id & !RESENT, id & RESENT != 0, caller, Time::now())
}

pub fn ino(number: INodeNo) -> Ino {
    Ino(number.0)
}

pub fn open_mode(flags: i32) -> OpenMode {
    let access = flags & libc::O_ACCMODE;
    OpenMode {
        read: access != libc::O_WRONLY,
        write: access != libc::O_RDONLY,
        append: flags & libc::O_APPEND != 0,
        truncate: flags & libc::O_TRUNC != 0,
    }
}

pub fn time(time: TimeOrNow, now: Time) -> Time {
    if let TimeOrNow::SpecificTime(time) = time { time.into() } else { now }
}

/// How long the kernel may keep an inode's name and attributes. It hears of each change that it did
/// not make itself, except in `retired/`, which changes as a side effect of so much, and on a follower.
pub fn ttl(attr: &Attr) -> Duration {
    let changes_unannounced = attr.changes_elsewhere || attr.ino == Ino::RETIRED || attr.inode.links == 0;
    if changes_unannounced { Duration::ZERO } else { Duration::from_secs(10) }
}

pub fn attr_ttl(attr: &Attr) -> Duration {
    if attr.being_read { Duration::ZERO } else { ttl(attr) }
}

pub fn kind(attr: &Attr) -> FileType {
    match attr.inode.body {
        Body::File(_) | Body::InPlace { .. } => FileType::RegularFile,
        Body::CharDevice(_) => FileType::CharDevice,
        Body::BlockDevice(_) => FileType::BlockDevice,
        Body::Directory => FileType::Directory,
        Body::Symlink(_) => FileType::Symlink,
        Body::Fifo => FileType::NamedPipe,
        Body::Socket => FileType::Socket,
    }
}

pub fn attr(attr: &Attr) -> FileAttr {
    let inode = &attr.inode;
    FileAttr {
        ino: INodeNo(attr.ino.0),
        size: attr.size,
        blocks: attr.data_bytes.div_ceil(512),
        atime: inode.atime.into(),
        mtime: inode.mtime.into(),
        ctime: inode.ctime.into(),
        crtime: inode.ctime.into(),
        kind: kind(attr),
        perm: inode.mode,
        nlink: inode.links,
        uid: inode.uid,
        gid: inode.gid,
        rdev: if let Body::CharDevice(number) | Body::BlockDevice(number) = inode.body { number } else { 0 },
        blksize: BLOCK_SIZE,
        flags: 0,
    }
}

pub(super) fn answer_entry(reply: ReplyEntry, outcome: Result<Attr>) -> Handled {
    match outcome {
        Ok(found) => reply.entry_with_ttls(&attr_ttl(&found), &ttl(&found), &attr(&found), Generation(0)),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}

pub(super) fn answer_attr(reply: ReplyAttr, outcome: Result<Attr>) -> Handled {
    match outcome {
        Ok(found) => reply.attr(&attr_ttl(&found), &attr(&found)),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}

pub(super) fn answer_empty(reply: ReplyEmpty, outcome: Result<()>) -> Handled {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error.into()),
    }
    Handled::Answered
}
