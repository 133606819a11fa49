//! Operations on names and attributes. Each is made on the store, and worked out on the oracle.

use super::oracle::{Kind, Name, Node};
use super::world::{FEATURE, Milestone, OpenFile, World};
use super::{READ_WRITE, Verdict};
use crate::catalog::Body;
use crate::config::OnDelete;
use crate::format::BIRTH_TIMES;
use crate::fs::{Error, Forbidden, Invalid, NewNode, SetAttr};
use crate::ids::{Ino, Time};
use crate::space::Access;

/// Only an error's variant is compared, so any reason will do.
pub const FORBIDDEN: Error = Error::Forbidden(Forbidden::Erase);
pub const INVALID: Error = Error::Invalid(Invalid::MoveIntoItself);

impl World {
    fn add(&mut self, name: Name, ino: Ino, kind: Kind) -> Verdict {
        if !self.used_inodes.insert(ino) {
            return Err(format!("inode {ino} is used for the second time"));
        }
        let birth = self.now();
        self.oracle.names.insert(name, ino);
        self.oracle
            .nodes
            .insert(ino, Node { kind, mode: 0o644, birth, file: ino, ledger: self.tick, ..Node::default() });
        self.oracle.touch(ino, self.now());
        self.remember();
        Ok(())
    }

    fn error_if_taken(&self, name: Name) -> Option<Error> {
        self.oracle.names.contains_key(&name).then_some(Error::Exists)
    }

    pub fn create(&mut self, name: Name) -> Verdict {
        let error = self.error_if_taken(name);
        let created = self.expect_change(Access::Alter, error, |fs, call| {
            fs.create(call, name.0, &[name.1], 0o644, READ_WRITE)
        })?;
        let Some((attr, id)) = created else { return Ok(()) };
        self.open.push(OpenFile {
            id,
            ino: attr.ino,
            next: 0,
            ledger: self.tick,
            fenced: false,
            is_moved: false,
        });
        self.add(name, attr.ino, Kind::File)
    }

    pub fn make(&mut self, name: Name) -> Verdict {
        let body = self
            .rng
            .choice([Body::Directory, Body::Directory, Body::Fifo, Body::Symlink([b'x'].into())])
            .unwrap();
        let kind = if body == Body::Directory { Kind::Directory } else { Kind::Other };
        let node = NewNode::Other(body);
        let error = self.error_if_taken(name);
        match self.expect_change(Access::Alter, error, |fs, call| {
            fs.make(call, name.0, &[name.1], node.clone(), 0o644)
        })? {
            Some(attr) => self.add(name, attr.ino, kind),
            None => Ok(()),
        }
    }

    pub fn link(&mut self, ino: Ino, name: Name) -> Verdict {
        let error = self.error_if_taken(name);
        if self
            .expect_change(Access::Alter, error, |fs, call| fs.link(call, ino, name.0, &[name.1]))?
            .is_some()
        {
            self.oracle.names.insert(name, ino);
            self.oracle.touch(ino, self.now());
            self.remember();
        }
        Ok(())
    }

    pub fn chmod(&mut self, ino: Ino) -> Verdict {
        let mode = self.rng.u16(..0o1000);
        let set = SetAttr { mode: Some(mode), ..SetAttr::default() };
        if self.expect_change(Access::Alter, None, |fs, call| fs.set_attr(call, ino, set))?.is_some() {
            self.oracle.node(ino).mode = mode;
            self.oracle.touch(ino, self.now());
            self.remember();
        }
        Ok(())
    }

    /// The birth time stays, unless the store has no room to list the feature that keeps it.
    pub fn set_atime(&mut self, ino: Ino) -> Verdict {
        let atime = Time::from_millis(self.tick);
        let set = SetAttr { atime: Some(atime), ..SetAttr::default() };
        if self.expect_change(Access::Alter, None, |fs, call| fs.set_attr(call, ino, set))?.is_some() {
            if !self.fs.bookie.upgrader.features().contains(BIRTH_TIMES.tag) {
                self.oracle.node(ino).birth = atime;
            }
            self.oracle.touch(ino, self.now());
            self.remember();
        }
        Ok(())
    }

    pub fn unprotect(&mut self, ino: Ino) -> Verdict {
        let Some(lifted) = self.expect(Access::Free, None, |fs, call| fs.unprotect(call, ino, "a test"))?
        else {
            return Ok(());
        };
        if lifted.is_some() != self.oracle.is_too_young(ino, self.now()) {
            return Err(format!("unprotecting inode {ino} has lifted {lifted:?}"));
        }
        if lifted.is_some() {
            let node = self.oracle.node(ino);
            node.content.is_unprotected = true;
            self.remember();
            self.reach(Milestone::ProtectionLifted);
        }
        Ok(())
    }

    /// The first that works upgrades the store.
    pub fn set_extension(&mut self, ino: Ino) -> Verdict {
        let value = self.rng.u8(..);
        let was_listed = self.fs.bookie.upgrader.features().contains(FEATURE.tag);
        if self
            .expect_change(Access::Alter, None, |fs, call| fs.set_extension(call, &FEATURE, ino, &[value]))?
            .is_some()
        {
            self.oracle.node(ino).extension = Some(value);
            self.remember();
            if !was_listed {
                self.reach(Milestone::Upgrade);
            }
        }
        Ok(())
    }

    fn error_if_not_removable(&self, ino: Ino, as_dir: bool) -> Option<Error> {
        match (self.oracle.is_dir(ino), as_dir) {
            (true, false) => Some(Error::IsDirectory),
            (false, true) => Some(Error::NotDirectory),
            _ => self.oracle.children(ino).next().map(|_| Error::NotEmpty),
        }
    }

    /// Works out what becomes of an inode whose name has just been taken out of the oracle.
    fn after_losing_name(&mut self, ino: Ino, on_delete: OnDelete) {
        self.oracle.touch(ino, self.now());
        if !self.oracle.names_of(ino).is_empty() {
            return;
        }
        let is_open = self.is_open(ino);
        let node = self.oracle.node(ino);
        if on_delete == OnDelete::Retire && (node.content.size > 0 || is_open) {
            node.retired = true;
        } else if !is_open {
            self.oracle.delete(ino);
        }
    }

    pub fn remove(&mut self, name: Name) -> Verdict {
        let as_dir = self.rng.u32(..4) == 0;
        let on_delete = self.settings.policy.on_delete;
        let ino = self.oracle.names.get(&name).copied();
        let mut error = ino.map_or(Some(Error::NotFound), |ino| self.error_if_not_removable(ino, as_dir));
        if let Some(ino) = ino
            && error.is_none()
            && on_delete == OnDelete::Delete
            && self.oracle.links(ino) == 1
            && self.oracle.is_too_young(ino, self.now())
        {
            error = Some(FORBIDDEN);
            self.reach(Milestone::RefusalByMinAge);
        }
        if self
            .expect_change(Access::Free, error, |fs, call| fs.remove(call, name.0, &[name.1], as_dir))?
            .is_some()
        {
            let ino = self.oracle.names.remove(&name).unwrap();
            self.after_losing_name(ino, on_delete);
            self.remember();
        }
        Ok(())
    }

    pub fn rename(&mut self, from: Name, to: Name) -> Verdict {
        let replace = self.rng.u32(..5) > 0;
        let moved = self.oracle.names.get(&from).copied();
        let replaced = self.oracle.names.get(&to).copied();
        let error = match (moved, replaced) {
            (None, _) => Some(Error::NotFound),
            (_, Some(_)) if !replace => Some(Error::Exists),
            (Some(ino), _) if self.oracle.is_within(to.0, ino) => Some(INVALID),
            (Some(ino), Some(replaced)) if ino != replaced => {
                self.error_if_not_removable(replaced, self.oracle.is_dir(ino))
            }
            _ => None,
        };
        let renamed = self.expect_change(Access::Alter, error, |fs, call| {
            fs.rename(call, (from.0, &[from.1]), (to.0, &[to.1]), replace)
        })?;
        if renamed.is_none() || moved == replaced {
            return Ok(());
        }
        let ino = self.oracle.names.remove(&from).unwrap();
        self.oracle.names.insert(to, ino);
        self.oracle.touch(ino, self.now());
        if let Some(replaced) = replaced {
            self.after_losing_name(replaced, OnDelete::Retire);
        }
        self.remember();
        Ok(())
    }
}
