//! The records of what happens to the store as a whole: mounts, takeovers and changes of settings.
//!
//! No row changes with those, so they are *held* in memory until they can be stored, which is nearly always at once.
//! A store of format 1 stays so, and keeps them held, until it has a change to record.

use std::collections::BTreeMap;

use super::Draft;
use crate::catalog::Change;
use crate::config::Settings;
use crate::fs::op::Op;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::{Author, Event, bounded};
use crate::space::Access;

/// Beyond so many, the oldest give way. The next worker records what differs from the last settings that were stored.
const MOST_HELD: usize = 16384;

pub(super) struct Held {
    draft: Draft,
    changes: Vec<Change>,
}

impl Fs {
    /// Records how this worker has come to serve, and the settings that differ from those that were last recorded.
    /// It waits for nothing.
    pub fn record_start(&self, call: &Call, event: Event) {
        let mut recorded = Settings::default().to_table();
        recorded.extend(self.bookie.catalog.recorded_settings());
        self.with_op(call, |op| {
            op.hold(event, Vec::new());
            op.hold_settings(&recorded, &op.settings.to_table());
            // If this cannot be done now, the first change or housekeeping sees to it.
            let _ = op.begin_unless_of_format_1();
        });
    }

    /// To be called before the settings become `new`.
    pub(in crate::fs) fn record_settings(&self, call: &Call, new: &Settings) {
        self.with_op(call, |op| op.hold_settings(&op.settings.to_table(), &new.to_table()));
        self.store_held_now(call);
    }

    /// For something that an operator does outside the catalog.
    pub fn record_event(&self, call: &Call, event: Event) {
        self.with_op(call, |op| op.hold(event, Vec::new()));
        self.store_held_now(call);
    }

    fn store_held_now(&self, call: &Call) {
        let store = |op: &mut Op| {
            let has_any = !self.history.lock().held.is_empty();
            if has_any && op.begin_history()? { op.store_held_records() } else { Ok(()) }
        };
        // The only error is one to wait for.
        let _ = self.until_done(|| self.with_op(call, store));
    }

    /// Sets the operator's switch.
    pub fn switch_read_only(&self, call: &Call, on: bool) -> Result<()> {
        self.with_op(call, |op| {
            let was_on = self.bookie.monitor.space().flags.operator_read_only;
            if was_on != on {
                let [old, new] = [was_on, on].map(|on| if on { "on" } else { "off" }.to_owned());
                let draft =
                    Draft::of_store(Event::Setting { name: "read-only".into(), old, new }, op.author());
                op.records.push(draft);
            }
            op.changes.push(Change::ReadOnly(on));
            op.commit_step(Access::Control)
        })
    }
}

impl Op<'_> {
    pub(super) fn author(&self) -> Author {
        self.call.author(&mut self.fs.history.lock().programs)
    }

    fn hold(&self, event: Event, changes: Vec<Change>) {
        if self.settings.read_only {
            return;
        }
        let draft = Draft::of_store(event, self.author());
        let held = &mut self.fs.history.lock().held;
        if held.len() == MOST_HELD {
            held.pop_front();
        }
        held.push_back(Held { draft, changes });
    }

    fn hold_settings(&self, old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) {
        let defaults = Settings::default().to_table();
        for (name, old, new) in Settings::differences(old, new) {
            let is_default = defaults.get(&name).map_or("none", String::as_str) == new;
            let [old, new] = [old, new].map(|value| bounded(&value).to_owned());
            let row = Change::recorded_setting(&name, (!is_default).then_some(&new));
            self.hold(Event::Setting { name, old, new }, vec![row]);
        }
    }

    /// A store that has files and no feature can still be mounted by the first release, and a mere mount must not end that.
    pub(super) fn begin_unless_of_format_1(&self) -> Result<()> {
        const DIRECTORIES_OF_A_NEW_STORE: u64 = 2;
        let is_of_format_1 = self.fs.bookie.upgrader.features().is_empty()
            && self.catalog.inode_count() > DIRECTORIES_OF_A_NEW_STORE;
        if !is_of_format_1 && self.begin_history()? {
            self.store_held_records()?;
        }
        Ok(())
    }

    /// The history must have begun. What finds no room stays held. The only error is [`Error::Wait`].
    pub(super) fn store_held_records(&self) -> Result<()> {
        loop {
            let Some(held) = self.fs.history.lock().held.pop_front() else { return Ok(()) };
            if let Err(error) =
                self.commit_making_room(Access::Control, &held.draft, |_| held.changes.clone())
            {
                self.fs.history.lock().held.push_front(held);
                return if matches!(error, Error::Wait) { Err(error) } else { Ok(()) };
            }
        }
    }
}
