//! Holding a volume: the claim, the transactions that check it, and the lease on confirming writes.

use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use parking_lot::Mutex;
use uuid::Uuid;

use super::error::Unusable;
use super::record::{self, FENCED, Holder, Node, Record, encode};
use super::site::{self, Site};
use crate::bookkeeper::{self, Fault, Op, Refusal};
use crate::error::Result;
use crate::medium::Intent;

/// A bookie forgets a ledger's fence along with the ledger. So a holder confirms writes only for
/// this long after it last saw its claim, and its successor keeps the fenced ledgers for twice as long.
const LEASE: Duration = Duration::from_secs(30);

/// By a clock that goes on while the host is suspended.
fn now() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into()
}

pub struct Tenure {
    pub site: Arc<Site>,
    record: Mutex<Record>,
    /// That of the epoch's node, which each transaction raises. Held through one.
    version: Mutex<i32>,
    began: Duration,
    seen: Mutex<Duration>,
}

impl Tenure {
    /// Starts a new epoch. From then on no transaction of an earlier one can commit. `seen` is the
    /// record as it was read, or as it is to be made.
    pub fn claim(
        site: &Arc<Site>,
        seen: Record,
        me: Holder,
        intent: Intent,
        takeover: bool,
    ) -> Result<Arc<Tenure>> {
        let (token, zoo, asked) = (Uuid::new_v4(), &site.client.zoo, now());
        let record = site.patience.write(|| {
            loop {
                let (old, version) = match site.record()? {
                    // An attempt whose answer was lost has gone through.
                    Some((record, _)) if record.token == token => return Ok(Ok(record)),
                    Some((record, version)) if record.id == seen.id => (record, Some(version)),
                    None if seen.epoch == 0 => (seen.clone(), None),
                    _ => {
                        return Err(Fault::Unfit(
                            "someone has just created or destroyed it; try again".into(),
                        ));
                    }
                };
                if let Err(refusal) = site.admit(&old, &me, intent, takeover) {
                    return Ok(Err(refusal));
                }
                let new = Record {
                    epoch: old.epoch + 1,
                    token,
                    holder: Some(me.clone()),
                    quorums: seen.quorums,
                    ..old.clone()
                };
                let mut ops = match version {
                    Some(_) => vec![
                        Op::Set(site.path.clone(), encode(&new), version),
                        Op::Delete(site.epoch_node(&old)),
                    ],
                    None => {
                        zoo.mkdir(&site::volumes_dir(&site.address))?;
                        vec![Op::Create(site.path.clone(), encode(&new))]
                    }
                };
                ops.push(Op::Create(site.epoch_node(&new), Vec::new()));
                match zoo.commit(&ops)? {
                    Ok(()) => return Ok(Ok(new)),
                    Err((0, _)) => {}
                    Err(_) => {
                        return Err(Fault::Unfit(format!("the node {} is gone", site.epoch_node(&old))));
                    }
                }
            }
        })??;
        let (record, version, seen) = (Mutex::new(record), Mutex::new(0), Mutex::new(asked));
        Ok(Arc::new(Tenure { site: site.clone(), record, version, began: now(), seen }))
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// Makes all of `ops`, if the claim still stands, or none.
    pub fn commit(&self, mut ops: Vec<Op>) -> Result<()> {
        let (mut version, zoo) = (self.version.lock(), &self.site.client.zoo);
        ops.insert(0, Op::Set(self.site.epoch_node(&self.record.lock()), Vec::new(), Some(*version)));
        self.site.patience.write(|| {
            loop {
                match zoo.commit(&ops)? {
                    // Only this process raises the version, so an attempt whose answer was lost has gone through.
                    Ok(()) | Err((0, Refusal::Conflict)) => return Ok(()),
                    Err((0, Refusal::Missing)) => return self.renew().and(Err(Fault::Fenced)),
                    Err((at, refusal)) => match (&ops[at], refusal) {
                        (Op::Delete(_), Refusal::Missing) => _ = ops.remove(at),
                        (Op::Create(path, _), Refusal::Missing) => {
                            zoo.mkdir(path.rsplit_once('/').map_or("/", |(parent, _)| parent))?
                        }
                        (Op::Create(path, _) | Op::Set(path, ..) | Op::Delete(path), _) => {
                            return Err(Fault::Unfit(format!("someone else has changed the node {path}")));
                        }
                    },
                }
            }
        })?;
        *version = version.wrapping_add(1);
        Ok(())
    }

    pub fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record();
        change(&mut record);
        self.commit(vec![Op::Set(self.site.path.clone(), encode(&record), None)])?;
        *self.record.lock() = record;
        Ok(())
    }

    pub fn release(&self) -> Result<()> {
        self.amend(|record| record.holder = None)?;
        self.site.patience.end(Unusable::Closed { url: self.site.place.clone() }.into());
        Ok(())
    }

    /// Looks whether the claim still stands. If not, all writing ends.
    pub fn renew(&self) -> bookkeeper::Result<()> {
        let (asked, found) = (now(), self.site.record()?.map(|(record, _)| record));
        if found.as_ref().is_some_and(|record| record.token == self.record.lock().token) {
            *self.seen.lock() = asked;
            return Ok(());
        }
        self.site.patience.end(self.site.superseded(found.as_ref()));
        Err(Fault::Fenced)
    }

    /// To be called after the bookies have acknowledged a write, and before anyone is told so.
    pub fn check_lease(&self) -> Result<()> {
        self.site.patience.write(|| if now() - *self.seen.lock() < LEASE { Ok(()) } else { self.renew() })
    }

    /// Whether an earlier holder may still believe its lease.
    pub fn is_young(&self) -> bool {
        now() - self.began < 2 * LEASE
    }

    /// Deletes the nodes in one of the volume's directories, and if told to their ledgers.
    pub fn empty(&self, dir: &str, with_ledgers: bool) -> Result<()> {
        for (name, bytes) in self.site.patience.read(|| self.site.client.zoo.contents(dir))? {
            let path = format!("{dir}/{name}");
            let parts = record::decode::<Node>(&path, &bytes).unwrap_or_default().parts;
            let ledgers =
                parts.iter().filter(|_| with_ledgers).map(|part| self.site.client.deletion(part.ledger));
            self.commit(ledgers.chain([Op::Delete(path)]).collect())?;
        }
        Ok(())
    }

    pub fn drop_fenced(&self) -> Result<()> {
        self.empty(&format!("{}/{FENCED}", self.site.path), true)
    }
}
