//! The operations: each is made on the store, and worked out on the oracle.

use super::oracle::{self, Content, Node};
use super::world::{OpenFile, RETIRED_MAX_AGE, ROLL_SIZE, Verdict, World};
use crate::catalog::Body;
use crate::config::{OnDelete, OnOverwrite, OnTruncate};
use crate::fs::stream::protocol::{Request, Response};
use crate::fs::{Call, Error, Fs, NewNode, OpenMode, Result, SetAttr, Write};
use crate::ids::{Ino, Time};

type Name = (Ino, u8);

const READ_WRITE: OpenMode = OpenMode { read: true, write: true, truncate: false };

fn forbidden() -> Error {
    Error::forbidden("")
}

impl World {
    /// Makes a call that must fail with `error` if there is one. Returns its answer if it worked.
    fn expect<T>(
        &mut self,
        error: Option<Error>,
        request: impl Fn(&Fs, &Call) -> Result<T>,
    ) -> Verdict<Option<T>> {
        match (self.call(request)?, error) {
            (None, _) => Ok(None),
            (Some(Ok(answer)), None) => Ok(Some(answer)),
            (Some(Err(found)), Some(error))
                if std::mem::discriminant(&found) == std::mem::discriminant(&error) =>
            {
                Ok(None)
            }
            (Some(found), error) => Err(format!("the call gave {:?}, expected {error:?}", found.err())),
        }
    }

    fn pick<T: Copy>(&mut self, from: &[T]) -> Option<T> {
        self.rng.choice(from).copied()
    }

    fn some_name(&mut self) -> Name {
        let dirs: Vec<Ino> =
            self.oracle.nodes.iter().filter(|(_, node)| node.is_dir).map(|(ino, _)| *ino).collect();
        (self.pick(&dirs[..dirs.len().min(3)]).unwrap(), self.rng.u8(b'a'..b'f'))
    }

    fn node(&mut self, ino: Ino) -> &mut Node {
        self.oracle.nodes.get_mut(&ino).unwrap()
    }

    fn touch(&mut self, ino: Ino) {
        let now = self.now();
        let node = self.node(ino);
        node.aged_from = if node.content.entries == 0 { now } else { node.aged_from };
    }

    pub fn operate(&mut self) -> Verdict {
        let (name, other) = (self.some_name(), self.some_name());
        let named = self.oracle.names.get(&name).copied();
        let file = named.filter(|ino| self.oracle.nodes[ino].is_file);
        let handle = self.pick(&self.open.clone());
        match (self.rng.u32(..100), handle, file) {
            (0, Some(handle), _) => self.seal_or_fence(handle.ino),
            (1..3, Some(handle), _) => self.read_entries(handle),
            (3..50, Some(handle), _) => self.write(handle),
            (50..55, Some(handle), _) => self.close(handle),
            (55..58, Some(handle), _) => self.truncate(handle.ino),
            (58..61, Some(handle), _) => self.read(handle.ino),
            (61..63, _, Some(ino)) => self.link(ino, other),
            (63..65, _, Some(ino)) => self.chmod(ino),
            (65..72, ..) => self.rename(name, other),
            (72..85, ..) => self.remove(name),
            (85..88, ..) => self.make(name),
            (.., Some(ino)) if self.open.len() < 6 => self.open(ino),
            _ if self.open.len() < 6 => self.create(name),
            _ => Ok(()),
        }
    }

    fn add(&mut self, name: Name, ino: Ino, node: Node) -> Verdict {
        if !self.used_inodes.insert(ino) {
            return Err(format!("inode {ino} is used for the second time"));
        }
        self.oracle.names.insert(name, ino);
        self.oracle.nodes.insert(ino, Node { mode: 0o644, ledger: self.tick, ..node });
        self.remember();
        Ok(())
    }

    fn taken(&self, name: Name) -> Option<Error> {
        self.oracle.names.contains_key(&name).then_some(Error::Exists)
    }

    fn create(&mut self, name: Name) -> Verdict {
        let created =
            self.expect(self.taken(name), |fs, call| fs.create(call, name.0, &[name.1], 0o644, READ_WRITE))?;
        let Some((attr, id)) = created else { return Ok(()) };
        self.open.push(OpenFile { id, ino: attr.ino, next: 0, ledger: self.tick, fenced: false });
        self.add(name, attr.ino, Node { is_file: true, ..Node::default() })
    }

    fn make(&mut self, name: Name) -> Verdict {
        let body = [Body::Directory, Body::Directory, Body::Fifo, Body::Symlink([b'x'].into())]
            [self.rng.usize(..4)]
        .clone();
        let made = self.expect(self.taken(name), |fs, call| {
            fs.make(call, name.0, &[name.1], NewNode::Other(body.clone()), 0o644)
        })?;
        made.map_or(Ok(()), |attr| {
            self.add(name, attr.ino, Node { is_dir: body == Body::Directory, ..Node::default() })
        })
    }

    fn link(&mut self, ino: Ino, name: Name) -> Verdict {
        if self.expect(self.taken(name), |fs, call| fs.link(call, ino, name.0, &[name.1]))?.is_some() {
            self.oracle.names.insert(name, ino);
            self.remember();
        }
        Ok(())
    }

    fn chmod(&mut self, ino: Ino) -> Verdict {
        let mode = self.rng.u16(..0o1000);
        if self
            .expect(None, |fs, call| {
                fs.set_attr(call, ino, SetAttr { mode: Some(mode), ..SetAttr::default() })
            })?
            .is_some()
        {
            self.node(ino).mode = mode;
            self.remember();
        }
        Ok(())
    }

    fn cannot_resize(&self, ino: Ino, size: u64) -> Option<Error> {
        let node = &self.oracle.nodes[&ino];
        let allowed =
            size > node.content.size || size == 0 && self.settings.policy.on_truncate == OnTruncate::Retire;
        (size != node.content.size && (node.content.sealed || node.retired || !allowed)).then(forbidden)
    }

    fn resize(&mut self, ino: Ino, size: u64) {
        self.touch(ino);
        let node = self.node(ino);
        match size.checked_sub(node.content.size) {
            None => self.start_new_ledger(ino),
            Some(0) => {}
            Some(gap) => {
                node.gaps.push(node.content.size..size);
                node.content.add(&vec![0; gap as usize]);
            }
        }
    }

    fn start_new_ledger(&mut self, ino: Ino) {
        let fresh = Node { is_file: true, mode: self.node(ino).mode, ledger: self.tick, ..Node::default() };
        let old = std::mem::replace(self.node(ino), fresh);
        self.oracle.nodes.insert(Ino(u64::MAX - self.tick), Node { retired: true, ..old });
    }

    fn open(&mut self, ino: Ino) -> Verdict {
        let mode = OpenMode { truncate: self.rng.u32(..4) == 0, ..READ_WRITE };
        let error = self.cannot_resize(ino, 0).filter(|_| mode.truncate);
        let Some(opened) = self.expect(error, |fs, call| fs.open(call, ino, mode))? else { return Ok(()) };
        if mode.truncate {
            self.resize(ino, 0);
            self.remember();
        }
        let (next, ledger) = (self.node(ino).content.size, self.node(ino).ledger);
        self.open.push(OpenFile { id: opened.handle, ino, next, ledger, fenced: false });
        Ok(())
    }

    fn truncate(&mut self, ino: Ino) -> Verdict {
        let present = self.node(ino).content.size;
        let size = [0, present / 2, present, present + 5000][self.rng.usize(..4)];
        let set = SetAttr { size: Some(size), ..SetAttr::default() };
        if self.expect(self.cannot_resize(ino, size), |fs, call| fs.set_attr(call, ino, set))?.is_some() {
            self.resize(ino, size);
            self.remember();
        }
        Ok(())
    }

    fn close(&mut self, file: OpenFile) -> Verdict {
        self.fs.release(&Call::internal(self.now()), file.id).map_err(|error| error.to_string())?;
        self.open.retain(|other| other.id != file.id);
        self.forget_orphans();
        Ok(())
    }

    fn write(&mut self, file: OpenFile) -> Verdict {
        let mut data = vec![
            b'\n';
            [self.rng.usize(1..200), self.rng.usize(1..12_000)]
                [usize::from(self.rng.u32(..3) == 0)]
        ];
        // Random at the end, or an older entry's bytes could complete one that death cut short.
        // That would be no fault, but the oracle takes such a write for absent.
        let last = data.len() - 1;
        let random = if self.rng.bool() { last } else { last.min(8) };
        self.rng.fill(&mut data[last - random..last]);
        let node = self.node(file.ino).clone();
        let size = node.content.size;
        let offset = [None, None, None, Some(file.next), Some(size), Some(self.rng.u64(..size + 3000))]
            [self.rng.usize(..6)];
        let at = offset.unwrap_or(size);
        let overtaken = at == file.next || file.next < at && !node.gaps.iter().any(|gap| gap.contains(&at));
        let overwrites = at < size && !overtaken && self.settings.policy.on_overwrite == OnOverwrite::Refuse;
        let write = Write { handle: file.id, offset, drop_privileges: false };
        let error = (overwrites || node.content.sealed || file.fenced).then(forbidden);
        if self.expect(error, |fs, call| fs.write(call, file.ino, write, &data))?.is_none() {
            return Ok(());
        }
        if at > size && at != file.next && file.ledger == node.ledger {
            self.resize(file.ino, at);
        }
        self.open
            .iter_mut()
            .filter(|other| other.id == file.id)
            .for_each(|file| file.next = at + data.len() as u64);
        let now = self.now();
        let node = self.node(file.ino);
        node.content.add(&data);
        (node.content.entries, node.aged_from) = (node.content.entries + 1, now);
        let size = node.content.size;
        self.remember();
        // A roll may be put off for lack of space, but never comes early.
        if self.fs.attr(file.ino).is_ok_and(|attr| attr.size == 0) && size >= ROLL_SIZE {
            self.start_new_ledger(file.ino);
            self.remember();
        }
        Ok(())
    }

    fn read(&mut self, ino: Ino) -> Verdict {
        match oracle::content(&self.fs, ino, &mut self.rng) {
            Err(_) if self.sim.disk().struck => Ok(()),
            found if found == Ok(self.node(ino).content) => Ok(()),
            found => Err(format!("inode {ino} reads as {found:?}, expected {:?}", self.node(ino).content)),
        }
    }

    fn seal_or_fence(&mut self, ino: Ino) -> Verdict {
        if self.rng.bool() {
            self.fs.fence(&Call::default(), ino).map_err(|error| error.to_string())?;
            self.open.iter_mut().filter(|file| file.ino == ino).for_each(|file| file.fenced = true);
            return Ok(());
        }
        // A seal can take hold even though its digest then cannot be stored.
        let sealed = self.expect(None, |fs, call| fs.seal(call, ino))?.is_some();
        self.node(ino).content.sealed = sealed || oracle::is_sealed(&self.fs, ino);
        self.remember();
        Ok(())
    }

    /// The entries of a ledger with no gaps are its bytes, and their times never go back.
    fn read_entries(&mut self, file: OpenFile) -> Verdict {
        let ask = |world: &World, request| world.fs.stream(&Call::default(), file.id, &request);
        let (Ok(()), Ok(Response::Ledgers(info))) = (self.fs.bookie.sync(), ask(self, Request::Info)) else {
            return Ok(());
        };
        let (mut from, mut found, mut latest) = (info[0].entries.start, Content::default(), Time(0));
        let mut skip = 0;
        loop {
            match ask(self, Request::Read { from, skip }) {
                Ok(Response::Entries { entries, cut, .. })
                    if entries[0].0 >= latest && entries.is_sorted_by_key(|it| it.0) =>
                {
                    entries.iter().for_each(|(_, data)| found.add(data));
                    let (whole, last) = (entries.len() as u64 - u64::from(cut), &entries[entries.len() - 1]);
                    skip = if cut { last.1.len() as u32 + if whole == 0 { skip } else { 0 } } else { 0 };
                    (from, found.entries, latest) = (from.plus(whole), found.entries + whole, last.0);
                }
                Ok(Response::End { .. }) => break,
                _ if self.sim.disk().struck => return Ok(()),
                other => return Err(format!("entry {from} gives {other:?}")),
            }
        }
        let node = self.node(file.ino);
        let same =
            found.entries == node.content.entries && (found.crc == node.content.crc || !node.gaps.is_empty());
        if same {
            Ok(())
        } else {
            Err(format!("the entries add up to {found:?}, expected {:?}", node.content))
        }
    }

    fn cannot_remove(&self, ino: Ino, as_dir: bool) -> Option<Error> {
        match (self.oracle.nodes[&ino].is_dir, as_dir) {
            (true, false) => Some(Error::IsDirectory),
            (false, true) => Some(Error::NotDirectory),
            _ => self.oracle.names.keys().any(|(dir, _)| *dir == ino).then_some(Error::NotEmpty),
        }
    }

    fn lose_name(&mut self, ino: Ino, retire: bool) {
        let last = self.oracle.nodes[&ino].is_file && self.oracle.links(ino) == 0;
        let in_use = self.node(ino).content.size > 0 || self.open.iter().any(|file| file.ino == ino);
        self.touch(ino);
        self.node(ino).retired = retire && last && in_use;
        self.forget_orphans();
    }

    fn remove(&mut self, name: Name) -> Verdict {
        let (ino, as_dir) = (self.oracle.names.get(&name).copied(), self.rng.u32(..4) == 0);
        let error = ino.map_or(Some(Error::NotFound), |ino| self.cannot_remove(ino, as_dir));
        if let (Some(()), Some(ino)) =
            (self.expect(error, |fs, call| fs.remove(call, name.0, &[name.1], as_dir))?, ino)
        {
            self.oracle.names.remove(&name);
            self.lose_name(ino, self.settings.policy.on_delete == OnDelete::Retire);
            self.remember();
        }
        Ok(())
    }

    fn rename(&mut self, from: Name, to: Name) -> Verdict {
        let ([ino, replaced], replace) =
            ([from, to].map(|name| self.oracle.names.get(&name).copied()), self.rng.u32(..5) > 0);
        let error = match (ino, replaced) {
            (None, _) => Some(Error::NotFound),
            (_, Some(_)) if !replace => Some(Error::Exists),
            (Some(ino), _) if self.oracle.is_below(to.0, ino) => Some(Error::Invalid(String::new())),
            (Some(ino), Some(replaced)) if ino != replaced => {
                self.cannot_remove(replaced, self.oracle.nodes[&ino].is_dir)
            }
            _ => None,
        };
        let renamed =
            self.expect(error, |fs, call| fs.rename(call, (from.0, &[from.1]), (to.0, &[to.1]), replace))?;
        if let Some(ino) = renamed.and(ino).filter(|ino| Some(*ino) != replaced) {
            self.oracle.names.remove(&from);
            self.oracle.names.insert(to, ino);
            replaced.into_iter().for_each(|replaced| self.lose_name(replaced, true));
            self.remember();
        }
        Ok(())
    }

    pub fn expire(&mut self) -> Verdict {
        let is_open = |ino: &Ino| self.open.iter().any(|file| file.ino == *ino);
        let retired: Vec<_> = self.oracle.nodes.iter().filter(|(_, node)| node.retired).collect();
        let is_due = |(ino, node): &&(&Ino, &Node)| {
            !is_open(ino) && self.now().since(node.aged_from) >= RETIRED_MAX_AGE
        };
        let mut due: Vec<_> = retired.iter().filter(is_due).map(|(ino, node)| (node.ledger, **ino)).collect();
        due.sort();
        let (before, outcome) = (retired.len(), self.fs.expire(self.now()));
        let deleted = before - self.fs.bookie.begin().catalog().retired.len();
        if deleted > due.len() || outcome.is_ok() && deleted < due.len() {
            return Err(format!("retention deleted {deleted} ledgers, expected {}", due.len()));
        }
        for (_, ino) in &due[..deleted] {
            self.oracle.nodes.remove(ino);
            self.remember();
        }
        Ok(())
    }
}
