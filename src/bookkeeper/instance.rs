//! Keeps a client to the cluster that it first connected to.
//!
//! Formatting a cluster gives it a new instance id, and has its ledger ids start at 0 again. Every id
//! that the client knows is then someone else's. So every change in ZooKeeper, and every connection
//! to a bookie, goes through here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use uuid::Uuid;

use super::{ClusterError, Commit, Op, Result, ZkSession};

/// The node that has the instance id.
pub(super) const ID_NODE: &str = "INSTANCEID";
/// The node whose counter gives out ledger ids. They start again only if it is deleted.
pub(super) const COUNTER_NODE: &str = "idgen";

pub struct Instance {
    pub id: String,
    zk: Arc<ZkSession>,
    root: String,
    /// This is never unset.
    is_gone: AtomicBool,
    /// The path of an ephemeral node in the counter's, which each transaction checks. A transaction
    /// cannot compare the instance id, but it can fail for want of a node that formatting deletes.
    witness: Mutex<Option<String>>,
}

impl Instance {
    pub(super) fn new(zk: Arc<ZkSession>, root: &str, id: String) -> Instance {
        Instance { id, zk, root: root.into(), is_gone: AtomicBool::new(false), witness: Mutex::new(None) }
    }

    /// Fails if the cluster has been found formatted. This asks nobody.
    pub fn check(&self) -> Result<()> {
        if self.is_gone.load(Ordering::Relaxed) { Err(ClusterError::Formatted) } else { Ok(()) }
    }

    /// Fails unless the cluster is still the same. The next read sees every write that has completed by now.
    pub fn verify(&self) -> Result<()> {
        self.zk.block_on(self.verify_async())
    }

    pub(super) async fn verify_async(&self) -> Result<()> {
        self.check()?;
        let found = self.zk.get_latest(&format!("{}/{ID_NODE}", self.root)).await?;
        if found.is_none_or(|id| String::from_utf8_lossy(&id) != self.id) {
            self.is_gone.store(true, Ordering::Relaxed);
        }
        self.check()
    }

    /// Creates what is missing of `path`. It looks first, as a root that came back after
    /// `nukeexistingcluster` would make `initnewcluster` fail.
    pub fn mkdir(&self, path: &str) -> Result<()> {
        self.verify()?;
        self.zk.mkdir(path)
    }

    /// Makes all of `ops` in this instance or none, and says which one stood in the way. After
    /// [`ClusterError::Unavailable`] it may have made them, or may do so yet.
    pub fn commit(&self, ops: &[Op]) -> Result<Commit> {
        loop {
            self.check()?;
            match self.zk.commit_if_exists(&self.witness()?, ops)? {
                Some(commit) => return Ok(commit),
                // It has gone with its session, or with the cluster. Making another tells which.
                None => *self.witness.lock() = None,
            }
        }
    }

    fn witness(&self) -> Result<String> {
        if let Some(path) = self.witness.lock().clone() {
            return Ok(path);
        }
        let dir = format!("{}/{COUNTER_NODE}", self.root);
        let path = format!("{dir}/bookiefs-{}", Uuid::new_v4());
        self.mkdir(&dir)?;
        self.zk.create_ephemeral(&path)?;
        // Only an id that is read after the node was made shows which instance the node is in.
        self.verify()?;
        *self.witness.lock() = Some(path.clone());
        Ok(path)
    }
}
