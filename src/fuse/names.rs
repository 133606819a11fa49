//! Requests about names and attributes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuser::{
    Errno, Generation, INodeNo, RenameFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyStatx, StatxAttr,
};

use super::convert::{self, answer_attr, answer_empty, answer_entry};
use super::reports::is_report;
use super::{Adapter, Handled};
use crate::catalog::{Body, Names};
use crate::fs::stream::bulk;
use crate::fs::{self, Attr, BOOKIE_DIR, Call, Error, Fs, Invalid, Listed, NewNode, SetAttr};
use crate::ids::Ino;
use crate::{report, test_hooks, text};

impl Adapter {
    pub(super) fn attr(&self, call: &Call, ino: Ino) -> fs::Result<Attr> {
        if report::owns(ino) {
            self.reports.attr(ino).ok_or(Error::NotFound)
        } else if let Some(ledger) = bulk::ledger_of(ino) {
            Ok(bulk::attr(ledger))
        } else {
            self.fs.attr(call, ino)
        }
    }

    pub(super) fn on_statx(&self, call: &Call, ino: Ino, reply: ReplyStatx) -> Handled {
        match self.attr(call, ino) {
            Ok(attr) => {
                let btime = Some(self.fs.birth(&attr).into());
                reply.statx(&convert::attr_ttl(&attr), &StatxAttr { btime, ..convert::attr(&attr).into() });
            }
            Err(error) => reply.error(error.into()),
        }
        Handled::Answered
    }

    pub(super) fn on_lookup(&self, call: &Call, dir: Ino, name: &[u8], reply: ReplyEntry) -> Handled {
        test_hooks::panic_if_asked(name);
        let found = match (dir, name) {
            (Ino::ROOT, BOOKIE_DIR) => self.attr(call, report::DIR),
            (report::DIR, _) => self.reports.lookup(name).ok_or(Error::NotFound),
            _ if let Some(ledger) = bulk::ledger_named(name) => self.fs.find_block_file(call, dir, ledger),
            _ => self.lookup_for_notifier(call, dir, name).unwrap_or_else(|| self.fs.lookup(call, dir, name)),
        };
        answer_entry(reply, found)
    }

    pub(super) fn on_set_attr(&self, call: Call, ino: Ino, set: SetAttr, reply: ReplyAttr) -> Handled {
        if self.is_from_notifier(&call) {
            return answer_attr(reply, self.attr(&call, ino));
        }
        // A shell's `>` truncates and touches `control`, which does no harm.
        let changes_rights = set.mode.is_some() || set.uid.is_some() || set.gid.is_some();
        if report::File::at(ino) == Some(report::File::Control) && !changes_rights {
            return answer_attr(reply, self.attr(&call, ino));
        }
        if report::owns(ino) || ino == Ino::RETIRED {
            return answer_attr(reply, Err(self.refuse_change_to_reports(&call)));
        }
        if (set.size.is_some() || set.mtime.is_some()) && self.fs.is_in_place(ino) {
            return self.set_attr_in_place(call, ino, set, reply);
        }
        self.change(call, move |fs, call| fs.set_attr(call, ino, set), |outcome| answer_attr(reply, outcome))
    }

    pub(super) fn on_read_link(&self, call: &Call, ino: Ino, reply: ReplyData) -> Handled {
        match self.attr(call, ino).map(|attr| attr.inode.body) {
            Ok(Body::Symlink(target)) => reply.data(&target),
            Ok(_) => reply.error(Errno::EINVAL),
            Err(error) => reply.error(error.into()),
        }
        Handled::Answered
    }

    pub(super) fn on_make_node(
        &self,
        call: Call,
        dir: Ino,
        name: &[u8],
        mode: u32,
        device: u32,
        reply: ReplyEntry,
    ) -> Handled {
        if let Some(created) = self.attr_for_notifier(&call) {
            return answer_entry(reply, created);
        }
        let node = match mode & libc::S_IFMT {
            libc::S_IFIFO => NewNode::Other(Body::Fifo),
            libc::S_IFSOCK => NewNode::Other(Body::Socket),
            libc::S_IFCHR => NewNode::Other(Body::CharDevice(device)),
            libc::S_IFBLK => NewNode::Other(Body::BlockDevice(device)),
            _ => NewNode::File,
        };
        self.on_make(call, dir, name, node, mode, reply)
    }

    pub(super) fn on_make(
        &self,
        call: Call,
        dir: Ino,
        name: &[u8],
        node: NewNode,
        mode: u32,
        reply: ReplyEntry,
    ) -> Handled {
        if is_report(dir, name) {
            return answer_entry(reply, Err(self.refuse_change_to_reports(&call)));
        }
        let name = name.to_vec();
        let step = move |fs: &Fs, call: &Call| fs.make(call, dir, &name, node.clone(), mode as u16);
        self.change(call, step, |outcome| answer_entry(reply, outcome))
    }

    pub(super) fn on_link(&self, call: Call, ino: Ino, dir: Ino, name: &[u8], reply: ReplyEntry) -> Handled {
        if is_report(dir, name) || report::owns(ino) {
            return answer_entry(reply, Err(self.refuse_change_to_reports(&call)));
        }
        let name = name.to_vec();
        self.change(
            call,
            move |fs, call| fs.link(call, ino, dir, &name),
            |outcome| answer_entry(reply, outcome),
        )
    }

    pub(super) fn on_remove(
        &self,
        call: Call,
        dir: Ino,
        name: &[u8],
        is_dir: bool,
        reply: ReplyEmpty,
    ) -> Handled {
        if is_report(dir, name) {
            return answer_empty(reply, Err(self.refuse_change_to_reports(&call)));
        }
        let name = name.to_vec();
        self.change(
            call,
            move |fs, call| fs.remove(call, dir, &name, is_dir),
            |outcome| answer_empty(reply, outcome),
        )
    }

    pub(super) fn on_rename(
        &self,
        call: Call,
        (old_dir, old_name): (Ino, &[u8]),
        (new_dir, new_name): (Ino, &[u8]),
        flags: RenameFlags,
        reply: ReplyEmpty,
    ) -> Handled {
        if let Some(outcome) = self.rename_for_notifier(&call) {
            return answer_empty(reply, outcome);
        }
        if is_report(old_dir, old_name) || is_report(new_dir, new_name) {
            return answer_empty(reply, Err(self.refuse_change_to_reports(&call)));
        }
        if !flags.difference(RenameFlags::RENAME_NOREPLACE).is_empty() {
            let error = Invalid::RenameFlags.into();
            self.fs.explain(&call, &format!("rename {}", text::escape(old_name)), &error);
            return answer_empty(reply, Err(error));
        }
        let replace = flags.is_empty();
        let old_name = old_name.to_vec();
        let new_name = new_name.to_vec();
        let step =
            move |fs: &Fs, call: &Call| fs.rename(call, (old_dir, &old_name), (new_dir, &new_name), replace);
        self.change(call, step, |outcome| answer_empty(reply, outcome))
    }

    pub(super) fn on_list(&self, dir: Ino, after: u64, mut reply: ReplyDirectory) -> Handled {
        let add = |Listed { position, name, attr }: Listed| {
            let is_full =
                reply.add(INodeNo(attr.ino.0), position, convert::kind(&attr), OsStr::from_bytes(name));
            !is_full
        };
        match self.list(dir, after, false, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
        Handled::Answered
    }

    pub(super) fn on_list_with_attrs(&self, dir: Ino, after: u64, mut reply: ReplyDirectoryPlus) -> Handled {
        let add = |Listed { position, name, attr }: Listed| {
            let ttl = convert::attr_ttl(&attr);
            let attr = convert::attr(&attr);
            let is_full = reply.add(attr.ino, position, OsStr::from_bytes(name), &ttl, &attr, Generation(0));
            !is_full
        };
        match self.list(dir, after, true, add) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
        Handled::Answered
    }

    /// As [`Fs::list`], with the reports. `add` says false once the reply is full.
    fn list(&self, dir: Ino, after: u64, sizes: bool, mut add: impl FnMut(Listed) -> bool) -> fs::Result<()> {
        if dir == report::DIR {
            return self.list_reports(after, add);
        }
        let shows_reports = dir == Ino::ROOT && !self.fs.bookie.context.settings().hide_bookie;
        if !shows_reports || after >= Names::FIRST_POSITION {
            return self.fs.list(dir, after, sizes, add);
        }
        // `.bookie` comes between the dots and the stored names.
        let mut has_room = true;
        self.fs.list(dir, after, sizes, |listed| {
            if listed.position >= Names::FIRST_POSITION {
                return false;
            }
            has_room = add(listed);
            has_room
        })?;
        let reports = Listed {
            position: Names::FIRST_POSITION,
            name: BOOKIE_DIR,
            attr: self.attr(&Call::default(), report::DIR)?,
        };
        if has_room && add(reports) {
            self.fs.list(dir, Names::FIRST_POSITION, sizes, add)?;
        }
        Ok(())
    }
}
