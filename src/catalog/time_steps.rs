//! Where the times of a ledger's entries go back, because the clock did.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Catalog, Change, ExtensionKey, Ledger, Name, Owner};
use crate::format::TIME_STEPS;
use crate::ids::{EntryId, LedgerId, Time};
use crate::medium::encode;

/// The order of the fields is on-disk format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TimeStep {
    /// The first entry after the step. It starts a block.
    pub entry: EntryId,
    /// The time of the entry before it.
    pub before: Time,
    pub after: Time,
}

/// Consecutive entries whose times never go back.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub entries: Range<EntryId>,
    pub first_time: Time,
    pub last_time: Time,
}

fn step_key(ledger: LedgerId, entry: EntryId) -> ExtensionKey {
    ExtensionKey { owner: Owner::Ledger(ledger), tag: TIME_STEPS.tag, name: entry.0.to_be_bytes().into() }
}

/// This row outlives the ledger that had the step, since the ledgers around that one stay out of order.
fn any_step_key() -> ExtensionKey {
    ExtensionKey { owner: Owner::Store, tag: TIME_STEPS.tag, name: Name::default() }
}

impl TimeStep {
    /// What goes before an entry of `ledger`, for it to have the earlier time `now`.
    pub fn changes(id: LedgerId, ledger: &Ledger, now: Time) -> [Change; 3] {
        let step = TimeStep { entry: ledger.next_entry, before: ledger.last_time, after: now };
        let mut value = Vec::new();
        encode(&step, &mut value);
        [
            Change::Extension(any_step_key(), Some(Box::default())),
            Change::Extension(step_key(id, step.entry), Some(value.into())),
            Change::Ledger(id, Some(Ledger { last_time: now, ..ledger.clone() })),
        ]
    }
}

impl Catalog {
    /// Whether times rise through every lineage, as they do until the first step.
    pub fn times_only_rise(&self) -> bool {
        self.extension(&any_step_key()).is_none()
    }

    pub fn has_time_step_at(&self, ledger: LedgerId, entry: EntryId) -> bool {
        self.extension(&step_key(ledger, entry)).is_some()
    }

    /// All entries of a ledger, in order. No stretch is empty.
    pub fn stretches(&self, id: LedgerId, ledger: &Ledger) -> Vec<Stretch> {
        let steps = self
            .extensions_of(Owner::Ledger(id))
            .filter(|(key, _)| key.tag == TIME_STEPS.tag)
            .filter_map(|(_, value)| postcard::from_bytes::<TimeStep>(value).ok())
            .take_while(|step| step.entry < ledger.next_entry);
        let mut stretches = Vec::new();
        let mut first_entry = ledger.first_entry;
        let mut first_time = ledger.first_time;
        for step in steps {
            stretches.push(Stretch { entries: first_entry..step.entry, first_time, last_time: step.before });
            first_entry = step.entry;
            first_time = step.after;
        }
        stretches.push(Stretch {
            entries: first_entry..ledger.next_entry,
            first_time,
            last_time: ledger.last_time,
        });
        stretches.retain(|stretch| !stretch.entries.is_empty());
        stretches
    }
}
