//! The hand-overs between the parts, with their threads under a seeded scheduler. A deadlock fails a test too.

use std::sync::Arc;

use shuttle::thread::{JoinHandle, spawn};

use super::{Append, Bookie, Denied, Effort, Options, ReadPolicy};
use crate::catalog::{Change, Ledger};
use crate::config::{Settings, Sources};
use crate::format::{Feature, Need, Tag};
use crate::ids::{EntryId, Ino, LedgerId, Time};
use crate::locks::scheduler::explore;
use crate::medium::Medium;
use crate::medium::sim::Sim;
use crate::space::Access;
use crate::text::KIB;

const SCHEDULES: usize = 300;
const ENTRY: usize = 3000;

fn settings() -> Settings {
    let mut sources = Sources::default();
    sources.add_options("compression=none,compaction-rate=none,min-free=0").unwrap();
    let mut settings = sources.settings().unwrap();
    settings.journal_size = Some(144 * KIB);
    settings.entry_log_size = Some(32 * KIB);
    settings.write_cache = 96 * KIB;
    // Every read has to find its block anew.
    settings.read_cache = 0;
    settings
}

#[derive(Clone)]
struct Store {
    sim: Sim,
    bookie: Arc<Bookie>,
}

impl Store {
    fn new() -> Store {
        let sim = Sim::new(1);
        super::create(&sim, &settings(), Time(0)).unwrap();
        Store::open(sim)
    }

    fn open(sim: Sim) -> Store {
        let bookie =
            Bookie::open(Arc::new(sim.clone()), Options { settings: settings(), ..Options::default() });
        Store { sim, bookie: Arc::new(bookie.unwrap()) }
    }

    fn after_power_cut(&self) -> Store {
        self.sim.disk().cut_power();
        Store::open(self.sim.clone())
    }

    fn spawn<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> T + Send + 'static) -> JoinHandle<T> {
        let store = self.clone();
        spawn(move || work(&store))
    }

    fn new_ledger(&self, entries: usize) -> LedgerId {
        let committer = &self.bookie.committer;
        let id = LedgerId(committer.new_id().unwrap());
        committer
            .commit(Access::Alter, 0, vec![Change::Ledger(id, Some(Ledger::new(Ino(id.0))))], None)
            .unwrap();
        for _ in 0..entries {
            self.append(id).unwrap();
        }
        id
    }

    /// Each byte of a ledger is the low byte of its id.
    fn append(&self, ledger: LedgerId) -> Result<(), Denied> {
        let offset = self.bookie.catalog.ledger(ledger).unwrap().size;
        let data = &[ledger.0 as u8; ENTRY];
        self.bookie.committer.append(Append::new(ledger, offset, data, Time(0)), None)
    }

    fn delete(&self, ledger: LedgerId) {
        self.bookie.committer.commit(Access::Free, 0, vec![Change::Ledger(ledger, None)], None).unwrap();
    }

    fn checkpoint(&self) {
        self.bookie.checkpointer.checkpoint().unwrap();
    }

    fn collect(&self) {
        self.bookie.compactor.collect(Effort::Thorough).unwrap();
    }

    /// Reads and checks the whole ledger.
    fn entries_in(&self, ledger: LedgerId) -> usize {
        let mut pieces = Vec::new();
        self.bookie.reader.read(ledger, 0, u64::MAX, ReadPolicy::MayWait, &mut pieces).unwrap();
        let bytes = pieces.iter().map(|piece| piece.bytes()).collect::<Vec<_>>().concat();
        assert!(bytes.iter().all(|byte| *byte == ledger.0 as u8) && bytes.len().is_multiple_of(ENTRY));
        bytes.len() / ENTRY
    }
}

fn join_all<const N: usize>(threads: [JoinHandle<()>; N]) {
    for thread in threads {
        thread.join().unwrap();
    }
}

#[test]
fn a_reader_finds_each_block_while_checkpoints_and_compactions_move_it() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let [kept, deleted] = [2, 4].map(|entries| store.new_ledger(entries));
        store.checkpoint();
        store.delete(deleted);
        store.append(kept).unwrap();
        join_all([
            store.spawn(Store::checkpoint),
            store.spawn(Store::collect),
            store.spawn(move |store| assert_eq!([store.entries_in(kept), store.entries_in(kept)], [3, 3])),
        ]);
        let stats = &store.bookie.context.stats;
        assert_eq!((stats.damage.get(), stats.index_rebuilds.get()), (0, 0));
    });
}

#[test]
fn a_writer_that_waits_for_a_checkpoint_is_woken_by_it() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let ledger = store.new_ledger(0);
        let accepted = (0..).take_while(|_| store.append(ledger).is_ok()).count();
        let append_when_there_is_room =
            move |store: &Store| store.bookie.context.progress.retry(|| store.append(ledger).ok());
        join_all([store.spawn(append_when_there_is_room), store.spawn(Store::checkpoint)]);
        assert_eq!(store.entries_in(ledger), accepted + 1);
    });
}

#[test]
fn a_power_cut_keeps_what_was_answered_or_shown_as_confirmed() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let ledgers = [0, 0].map(|entries| store.new_ledger(entries));
        store.bookie.committer.sync().unwrap();
        let (answers, answered) = std::sync::mpsc::channel();
        let write = |ledger| {
            let answers = answers.clone();
            store.spawn(move |store| {
                for entries in 1..=2 {
                    store.append(ledger).unwrap();
                    let answers = answers.clone();
                    store.bookie.committer.after_sync(move |_| answers.send((ledger, entries)).unwrap());
                }
            })
        };
        let sync = |store: &Store| store.bookie.committer.sync().unwrap();
        join_all([write(ledgers[0]), write(ledgers[1]), store.spawn(sync), store.spawn(sync)]);
        let mut promised: Vec<_> = answered.try_iter().collect();
        for id in ledgers {
            let EntryId(confirmed) =
                store.bookie.committer.first_unconfirmed(id, &store.bookie.catalog.ledger(id).unwrap());
            promised.push((id, confirmed as usize));
        }

        let recovered = store.after_power_cut();
        for (ledger, entries) in promised {
            assert!(recovered.entries_in(ledger) >= entries);
        }
    });
}

#[test]
fn a_deletion_that_a_power_cut_undoes_has_cost_the_ledger_nothing() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let [kept, doomed] = [1, 4].map(|entries| store.new_ledger(entries));
        store.checkpoint();
        for ledger in [kept, doomed] {
            store.append(ledger).unwrap();
        }
        store.bookie.committer.sync().unwrap();
        join_all([
            store.spawn(Store::checkpoint),
            store.spawn(Store::collect),
            store.spawn(move |store| store.delete(doomed)),
        ]);
        store.bookie.catalog.assert_invariants();

        let recovered = store.after_power_cut();
        assert_eq!(recovered.entries_in(kept), 2);
        assert_eq!(recovered.bookie.catalog.stored(kept), store.bookie.catalog.stored(kept));
        if recovered.bookie.catalog.ledger(doomed).is_some() {
            assert_eq!(recovered.entries_in(doomed), 5);
        }
    });
}

#[test]
fn the_budget_never_loses_sight_of_what_a_checkpoint_is_storing() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let ledger = store.new_ledger(6);
        let used =
            |store: &Store| store.sim.readings()[..2].iter().map(|reading| reading.used).collect::<Vec<_>>();
        let mut settings = settings();
        settings.full_on = crate::config::FullOn::Any;
        // This leaves room for the six entries, and for two more at most.
        let threshold = used(&store)[0].max(used(&store)[1]) + 9 * ENTRY as u64;
        store.sim.disk().size = (threshold as f64 / settings.full_threshold) as u64;
        store.bookie.reconfigure(settings);
        let checkpoint = store.spawn(Store::checkpoint);
        let writer = store.spawn(move |store| (0..8).filter(|_| store.append(ledger).is_ok()).count());
        checkpoint.join().unwrap();
        let accepted = writer.join().unwrap();

        let cached = store.bookie.committer.usage().charged;
        assert!(used(&store).iter().all(|used| used + cached <= threshold), "{accepted} more were accepted");
    });
}

#[test]
fn nothing_is_accepted_that_closing_does_not_make_durable() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let ledger = store.new_ledger(1);
        let writer = store.spawn(move |store| (0..3).filter(|_| store.append(ledger).is_ok()).count());
        join_all([store.spawn(|store| store.bookie.close(false).unwrap()), store.spawn(Store::checkpoint)]);
        let accepted = writer.join().unwrap();
        assert_eq!(store.after_power_cut().entries_in(ledger), 1 + accepted);
    });
}

#[test]
fn a_feature_is_listed_before_anyone_gets_its_tag() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let feature = Feature { name: "later".into(), tag: Tag { number: u16::MAX, need: Need::Ignorable } };
        assert!(matches!(store.bookie.upgrader.require(&feature), Err(Denied::Wait)));
        let user = store.spawn(move |store| {
            let tag = store.bookie.context.progress.retry(|| store.bookie.upgrader.require(&feature).ok());
            assert!(store.sim.features().unwrap().contains(tag));
        });
        join_all([user, store.spawn(|store| store.bookie.upgrader.list_wanted())]);
    });
}

#[test]
fn an_upgrade_that_found_no_room_refuses_only_the_caller_that_waited_for_it() {
    explore(SCHEDULES, || {
        let store = Store::new();
        let feature =
            || Feature { name: "later".into(), tag: Tag { number: u16::MAX, need: Need::Ignorable } };
        let require = move |store: &Store| store.bookie.upgrader.require(&feature());
        let size = std::mem::replace(&mut store.sim.disk().size, 0);
        assert!(matches!(require(&store), Err(Denied::Wait)));

        // Any progress has the caller ask again, also in the middle of the attempt.
        let upgrader = store.spawn(|store| store.bookie.upgrader.list_wanted());
        let is_refused = matches!(require(&store), Err(Denied::Refused(_)));
        upgrader.join().unwrap();
        assert!(is_refused || matches!(require(&store), Err(Denied::Refused(_))));
        store.bookie.upgrader.list_wanted();

        store.sim.disk().size = size;
        assert!(matches!(require(&store), Err(Denied::Wait)), "an old refusal was left behind");
        store.bookie.upgrader.list_wanted();
        assert!(require(&store).is_ok());
    });
}
