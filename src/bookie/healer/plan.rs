//! Decides which damaged logs to replace, given what the backup offers.

use super::diagnosis::{DamagedLog, DamagedLogs};
use crate::donor::{Cause, Offer, Patch};
use crate::ids::LogId;

pub struct Plan {
    pub to_replace: DamagedLogs,
    pub logs_left_damaged: u64,
    /// For every hole, in order of their ledgers and offsets.
    pub offers: Vec<Offer>,
}

/// Whether the bytes of the offer's hole may be in this log.
fn may_hold(id: LogId, log: &DamagedLog, offer: &Offer) -> bool {
    offer.hole.cause == Cause::DamagedBlockIn(id) || (offer.hole.cause == Cause::InNoLog && log.lacks_tables)
}

impl Plan {
    pub fn new(damaged: DamagedLogs, offers: Vec<Offer>) -> Plan {
        let mut plan = Plan { to_replace: damaged, logs_left_damaged: 0, offers };
        // The holes that may be in a log that stays are not filled. Another log may have been counting on those
        // patches to lose nothing, so each decision is followed by a look at all the others.
        while let Some(id) = plan.to_replace.keys().copied().find(|id| plan.must_stay(*id)) {
            let log = plan.to_replace.remove(&id).expect("it has just been found");
            for offer in plan.offers.iter_mut().filter(|offer| may_hold(id, &log, offer)) {
                offer.patches.clear();
            }
            plan.logs_left_damaged += 1;
        }
        plan
    }

    /// Whether the log may have bytes that nothing will restore.
    pub fn gives_up_some_of(&self, id: LogId) -> bool {
        self.offers_for(id).any(|offer| offer.lacking_bytes() > 0)
    }

    pub fn patches(&self) -> impl Iterator<Item = &Patch> {
        self.offers.iter().flat_map(|offer| &offer.patches)
    }

    fn must_stay(&self, id: LogId) -> bool {
        let gains_nothing = self.offers_for(id).all(|offer| offer.patches.is_empty());
        self.gives_up_some_of(id) && (gains_nothing || self.to_replace[&id].may_recover)
    }

    fn offers_for(&self, id: LogId) -> impl Iterator<Item = &Offer> {
        let log = &self.to_replace[&id];
        self.offers.iter().filter(move |offer| may_hold(id, log, offer))
    }
}
