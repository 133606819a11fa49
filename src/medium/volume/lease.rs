//! Holding a volume: the claim, the transactions that check it, and the lease on confirming writes.

use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use parking_lot::Mutex;
use uuid::Uuid;

use super::client::{self, VolumeClient};
use super::error::Unusable;
use super::record::{self, FENCED, Holder, Node, Record, encode};
use crate::bookkeeper::{self, ClusterError, Commit, Op, Owner};
use crate::config::Quorums;
use crate::error::Result;
use crate::format::Feature;

/// A bookie forgets a ledger's fence along with the ledger. So a holder confirms writes only for
/// this long after it last saw its claim, and its successor keeps the fenced ledgers for twice as long.
const DURATION: Duration = Duration::from_secs(30);

/// The time by a clock that goes on while the host is suspended.
fn now() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().expect("Linux has this clock").into()
}

pub struct Lease {
    pub client: Arc<VolumeClient>,
    pub owner: Arc<Owner>,
    token: Uuid,
    epoch_node: String,
    /// The version of the epoch's node, which each transaction raises. It is locked throughout one.
    version: Mutex<i32>,
    /// This changes only while `version` is locked, and is never itself locked while the cluster is asked.
    record: Mutex<Record>,
    claimed_at: Duration,
    renewed_at: Mutex<Duration>,
}

impl Lease {
    /// Starts a new epoch. From then on no transaction of an earlier one can commit. `expected` is
    /// the record as it was read, or as it is to be made. `admit` has the last word on the very
    /// record that the claim replaces.
    pub fn claim(
        client: &Arc<VolumeClient>,
        expected: &Record,
        holder: &Holder,
        admit: impl Fn(&Record) -> Result<()>,
    ) -> Result<Arc<Lease>> {
        let token = Uuid::new_v4();
        let asked_at = now();
        let record = client.retry.write(|| {
            loop {
                let (old, version) = match client.try_record()? {
                    // An attempt whose answer was lost has gone through.
                    Some((record, _)) if record.token == token => return Ok(Ok(record)),
                    Some((record, version)) if record.id == expected.id => (record, Some(version)),
                    None if expected.epoch == 0 => (expected.clone(), None),
                    _ => {
                        return Err(ClusterError::Unusable(
                            "someone has just created or destroyed it; try again".into(),
                        ));
                    }
                };
                if let Err(refusal) = admit(&old) {
                    return Ok(Err(refusal));
                }
                let mut new = old.clone();
                new.epoch += 1;
                new.token = token;
                new.holder = Some(holder.clone());
                new.quorums = expected.quorums;
                if begin_epoch(client, &old, version, &new)? {
                    return Ok(Ok(new));
                }
            }
        })??;
        Ok(Arc::new(Lease {
            client: client.clone(),
            owner: client.owner(&record),
            token,
            epoch_node: client.epoch_node(&record),
            version: Mutex::new(0),
            record: Mutex::new(record),
            claimed_at: now(),
            renewed_at: Mutex::new(asked_at),
        }))
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    pub fn quorums(&self) -> Quorums {
        self.record.lock().quorums
    }

    pub fn has_feature(&self, feature: &Feature) -> bool {
        self.record.lock().features().contains(feature.tag)
    }

    /// Makes all of `ops`, if the claim still stands, or none.
    pub fn commit(&self, ops: Vec<Op>) -> Result<()> {
        self.commit_at(&mut self.version.lock(), ops)
    }

    fn commit_at(&self, version: &mut i32, mut ops: Vec<Op>) -> Result<()> {
        ops.insert(0, Op::Set(self.epoch_node.clone(), Vec::new(), Some(*version)));
        self.client.retry.write(|| self.try_commit(*version, &mut ops))?;
        *version = version.wrapping_add(1);
        Ok(())
    }

    /// The first of `ops` checks that the epoch's node has `version`. Deletions of nodes that are gone
    /// already are dropped from them.
    fn try_commit(&self, version: i32, ops: &mut Vec<Op>) -> bookkeeper::Result<()> {
        let instance = &self.client.cluster.instance;
        let changed = |op: &Op| {
            let (Op::Create(path, _) | Op::Set(path, ..) | Op::Delete(path)) = op;
            ClusterError::Unusable(format!("someone else has changed the node {path}"))
        };
        loop {
            match instance.commit(ops)? {
                Commit::Done => return Ok(()),
                Commit::Conflict(0) => return self.check_went_through(version),
                Commit::Missing(0) => return self.fail_as_superseded(),
                Commit::Missing(step) => match &ops[step] {
                    Op::Delete(_) => {
                        ops.remove(step);
                    }
                    Op::Create(path, _) => {
                        instance.mkdir(path.rsplit_once('/').map_or("/", |(parent, _)| parent))?
                    }
                    set @ Op::Set(..) => return Err(changed(set)),
                },
                Commit::Conflict(step) => return Err(changed(&ops[step])),
            }
        }
    }

    /// Only this process raises the version of the epoch's node. So if that is one above `version`, an
    /// attempt whose answer was lost has gone through.
    fn check_went_through(&self, version: i32) -> bookkeeper::Result<()> {
        match self.client.cluster.zk.get(&self.epoch_node)? {
            Some((_, found)) if found == version.wrapping_add(1) => Ok(()),
            Some(_) => Err(ClusterError::Unusable(
                "ZooKeeper has forgotten changes that it had confirmed, as when it is restored from a backup; \
                 unmount the volume, and run `bookiefs check`"
                    .into(),
            )),
            None => self.fail_as_superseded(),
        }
    }

    fn fail_as_superseded(&self) -> bookkeeper::Result<()> {
        // This finds out who has the volume now, which is the better reason to give.
        self.renew()?;
        Err(ClusterError::Fenced)
    }

    pub fn update_record(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        // The lock comes first, or one of two updates would undo the other.
        let mut version = self.version.lock();
        let mut record = self.record();
        change(&mut record);
        self.commit_at(&mut version, vec![Op::Set(self.client.path.clone(), encode(&record), None)])?;
        *self.record.lock() = record;
        Ok(())
    }

    pub fn release(&self) -> Result<()> {
        self.update_record(|record| record.holder = None)?;
        self.client.retry.stop_writes(Unusable::Closed { url: self.client.url.clone() }.into());
        Ok(())
    }

    /// Looks whether the claim still stands. If not, all writes stop.
    pub fn renew(&self) -> bookkeeper::Result<()> {
        let asked_at = now();
        let found = self.client.try_record()?.map(|(record, _)| record);
        if found.as_ref().is_some_and(|record| record.token == self.token) {
            *self.renewed_at.lock() = asked_at;
            return Ok(());
        }
        // The volume's name may have gone to another volume.
        let found = found.filter(|record| record.id == self.record.lock().id);
        self.client.retry.stop_writes(self.client.superseded(found.as_ref()));
        Err(ClusterError::Fenced)
    }

    pub fn has_expired(&self) -> bool {
        now() - *self.renewed_at.lock() >= DURATION
    }

    /// A writer calls this before it sends entries to the bookies.
    pub fn renew_if_expired(&self) -> bookkeeper::Result<()> {
        self.client.cluster.instance.check()?;
        if self.has_expired() { self.renew() } else { Ok(()) }
    }

    /// A writer calls this after the bookies have acknowledged a write, and before it tells anyone so.
    pub fn check(&self) -> Result<()> {
        self.client.retry.write(|| self.renew_if_expired())
    }

    /// Whether an earlier holder may still believe its own lease.
    pub fn may_overlap_previous(&self) -> bool {
        now() - self.claimed_at < 2 * DURATION
    }

    /// The steps that delete those of the node's ledgers that are shown to be the volume's.
    pub fn ledger_deletions(&self, node: &Node) -> Result<Vec<Op>> {
        let mut ops = Vec::new();
        for part in &node.parts {
            ops.extend(self.client.retry.write(|| self.client.cluster.deletion(part.ledger, &self.owner))?);
        }
        Ok(ops)
    }

    /// Deletes the nodes in one of the volume's directories, and if told to their ledgers.
    pub fn delete_nodes_in(&self, dir: &str, with_ledgers: bool) -> Result<()> {
        let cluster = &self.client.cluster;
        for (name, bytes) in self.client.retry.read(|| cluster.zk.contents(dir))? {
            let path = format!("{dir}/{name}");
            let mut ops = Vec::new();
            if with_ledgers && let Ok(node) = record::decode::<Node>(&path, &bytes) {
                ops = self.ledger_deletions(&node)?;
            }
            ops.push(Op::Delete(path));
            self.commit(ops)?;
        }
        Ok(())
    }

    pub fn delete_fenced_ledgers(&self) -> Result<()> {
        self.delete_nodes_in(&self.client.child(FENCED), true)
    }
}

/// Replaces `old` if it still has `version`, or with no version creates the volume. Returns false if
/// someone else came first.
fn begin_epoch(
    client: &VolumeClient,
    old: &Record,
    version: Option<i32>,
    new: &Record,
) -> bookkeeper::Result<bool> {
    let instance = &client.cluster.instance;
    let mut ops = Vec::new();
    if version.is_some() {
        ops.push(Op::Set(client.path.clone(), encode(new), version));
        ops.push(Op::Delete(client.epoch_node(old)));
    } else {
        instance.mkdir(&client::volumes_dir(&client.address))?;
        ops.push(Op::Create(client.path.clone(), encode(new)));
    }
    ops.push(Op::Create(client.epoch_node(new), Vec::new()));
    match instance.commit(&ops)? {
        Commit::Done => Ok(true),
        Commit::Missing(0) | Commit::Conflict(0) => Ok(false),
        _ => Err(ClusterError::Unusable(format!("the node {} is gone", client.epoch_node(old)))),
    }
}
