//! One log is rotated in every way, through crashes, while a cursor reads it by name.

use std::collections::BTreeSet;

use super::emptying::{ROOT, appending};
use super::world::{self, World};
use super::{READ_WRITE, seeds};
use crate::fs::stream::protocol::{
    CursorAction, NameCursorAction, PathQuestion, PathRequest, Request, Response,
};
use crate::fs::{Call, Fs, HandleId, Result};
use crate::ids::{EntryId, Ino};

const NAME: &[u8] = b"log";

struct Rotation {
    world: World,
    writer: HandleId,
    /// How many lines there are. Each is its number.
    lines: u64,
    delivered: BTreeSet<u64>,
    missed: u64,
}

impl Rotation {
    fn new(seed: u64) -> Rotation {
        let roll_to = if seed % 4 < 2 { "beside" } else { "retired" };
        let config = format!("[[rule]]\npath = 'log'\nroll-size = 40\nroll-to = '{roll_to}'\nroll-keep = 2");
        let world = World::with_config(seed, &config);
        let mut rotation =
            Rotation { world, writer: HandleId(0), lines: 0, delivered: BTreeSet::new(), missed: 0 };
        rotation.reopen();
        rotation.change_cursor(NameCursorAction::Open(0));
        rotation
    }

    #[track_caller]
    fn call<T>(&mut self, request: impl Fn(&Fs, &Call) -> Result<T>) -> T {
        self.world.call_as(ROOT, request).unwrap()
    }

    fn ask(&mut self, question: PathQuestion) -> Response {
        let request = PathRequest { path: NAME.into(), question };
        self.call(|fs, call| fs.stream_by_name(call, Ino::ROOT, &request))
    }

    fn change_cursor(&mut self, action: NameCursorAction) -> Response {
        self.ask(PathQuestion::Cursor { name: "c".into(), user: None, action })
    }

    fn reopen(&mut self) {
        let _ = self.world.fs.release(&Call::default(), self.writer);
        self.writer = match self.world.fs.bookie.catalog.lookup(Ino::ROOT, NAME) {
            Some(ino) => self.call(|fs, call| fs.open(call, ino, READ_WRITE)).handle,
            None => self.call(|fs, call| fs.create(call, Ino::ROOT, NAME, 0o644, READ_WRITE)).1,
        };
    }

    fn write(&mut self) {
        let line = format!("{}\n", self.lines);
        let write = appending(self.writer);
        self.call(|fs, call| fs.write(call, write, line.as_bytes()));
        self.lines += 1;
    }

    fn remove_one(&mut self, dir: Ino) {
        let catalog = &self.world.fs.bookie.catalog;
        let has_no_writer = |ino| dir == Ino::ROOT || !self.world.fs.has_writers(ino);
        let names: Vec<_> = catalog.children(dir, 0).filter(|child| has_no_writer(child.ino)).collect();
        if let Some(child) = self.world.rng.choice(names) {
            self.call(|fs, call| fs.remove(call, dir, &child.name, false));
        }
    }

    fn step(&mut self, deletes_retired: bool) {
        let other = format!("log.{}", self.world.rng.u8(..3));
        let file = self.world.fs.bookie.catalog.lookup(Ino::ROOT, NAME);
        match (self.world.rng.u32(..40), file) {
            (0..3, Some(_)) => {
                self.call(|fs, call| fs.rename(call, (Ino::ROOT, NAME), (Ino::ROOT, other.as_bytes()), true))
            }
            (3, Some(ino)) => drop(self.call(|fs, call| fs.retire(call, ino))),
            (4..7, _) => self.reopen(),
            (7..9, _) => self.remove_one(Ino::ROOT),
            (9, _) if deletes_retired => self.remove_one(Ino::RETIRED),
            (10, _) => self.read(),
            (11, _) => self.call(|fs, call| fs.delete_surplus(call.now)),
            (12, _) => self.world.fs.bookie.checkpointer.checkpoint().unwrap(),
            (13, _) => {
                self.world.sim.disk().restart();
                let World { sim, store, settings, fs, .. } = &self.world;
                self.world.fs = world::open(sim, store, settings, fs.table.clone(), true).unwrap();
            }
            (14, _) => {
                self.world.fs.bookie.committer.sync().unwrap();
                self.world.mount_again().unwrap();
                self.reopen();
            }
            _ => self.write(),
        }
    }

    fn read(&mut self) {
        self.world.fs.bookie.committer.sync().unwrap();
        let Response::NameCursor(cursor) = self.change_cursor(NameCursorAction::Settle { reported: 0 })
        else {
            panic!()
        };
        self.change_cursor(NameCursorAction::Settle { reported: cursor.missed });
        self.missed += cursor.missed;
        let question = PathQuestion::Parts { from: cursor.start, cursor: None, with_holds: false };
        let Response::Parts { parts, has_more: false } = self.ask(question) else { panic!() };
        for info in parts.into_iter().map(|part| part.content.unwrap().info) {
            let on_part = |request| PathQuestion::OnPart { ledger: info.id, request };
            let on_cursor = |action| on_part(Request::Cursor { name: "c".into(), user: None, action });
            let Response::Cursor(progress) = self.ask(on_cursor(CursorAction::Open(info.entries.start)))
            else {
                panic!()
            };
            for entry in progress.next.max(info.entries.start).0..info.entries.end.0 {
                let read = Request::Read { from: EntryId(entry), skip: 0 };
                let Response::Entries { entries, .. } = self.ask(on_part(read)) else { panic!() };
                let line = str::from_utf8(&entries[0].1).unwrap().trim().parse().unwrap();
                assert!(self.delivered.last() < Some(&line), "line {line} comes again, or out of order");
                self.delivered.insert(line);
            }
            self.ask(on_cursor(CursorAction::Ack(vec![EntryId(0)..info.entries.end])));
        }
    }
}

#[test]
fn a_cursor_by_name_gets_each_line_once_and_in_order_or_is_told_of_it() {
    for seed in seeds(0..60) {
        let deletes_retired = seed % 2 == 1;
        let mut rotation = Rotation::new(seed);
        for _ in 0..600 {
            rotation.step(deletes_retired);
        }
        rotation.read();
        rotation.call(|fs, call| fs.delete_surplus(call.now));
        assert_eq!(rotation.delivered.len() as u64 + rotation.missed, rotation.lines, "seed {seed}");
        assert!(deletes_retired || rotation.missed == 0, "seed {seed}");
        assert!(
            rotation.world.fs.bookie.catalog.held().count() <= 1,
            "only the writer's part can still be held"
        );
        rotation.world.fs.bookie.catalog.assert_invariants();
    }
}

#[test]
fn a_new_worker_moves_the_writers_that_the_last_left_in_a_rolled_file() {
    let mut rotation =
        (0..).map(Rotation::new).find(|it| it.world.settings.to_toml().contains("beside")).unwrap();
    let before = rotation.world.fs.table.handle(rotation.writer).unwrap();
    while rotation.world.fs.bookie.catalog.lookup(Ino::ROOT, NAME) == Some(before.ino) {
        rotation.write();
    }
    let World { sim, store, settings, fs, .. } = &rotation.world;
    fs.table.put_handle(rotation.writer.slot(), &before);
    sim.disk().restart();
    let fs = world::open(sim, store, settings, fs.table.clone(), true).unwrap();
    let moved = fs.table.handle(rotation.writer).unwrap();
    assert_eq!(
        (Some(moved.ino), moved.origin),
        (fs.bookie.catalog.lookup(Ino::ROOT, NAME), Some(before.ino))
    );
}
