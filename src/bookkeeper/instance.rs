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
const ID_NODE: &str = "INSTANCEID";
/// The node that says how ledgers' nodes are laid out. Every cluster has it, and formatting makes it anew.
pub(super) const LAYOUT_NODE: &str = "LAYOUT";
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

/// A cluster that was never formatted, such as that of `bookkeeper localbookie`, has no id. The birth of its layout
/// stands in for one.
async fn read_id(zk: &ZkSession, root: &str) -> Result<Option<String>> {
    if let Some((id, _)) = zk.get_latest(&format!("{root}/{ID_NODE}")).await? {
        return Ok(Some(String::from_utf8_lossy(&id).into_owned()));
    }
    let layout = zk.get_latest(&format!("{root}/{LAYOUT_NODE}")).await?;
    Ok(layout.map(|(_, stat)| format!("layout-{}-{}", stat.ctime, stat.czxid)))
}

impl Instance {
    /// `None` if there is no cluster at `root`.
    pub(super) fn find(zk: &Arc<ZkSession>, root: &str) -> Result<Option<Instance>> {
        Ok(zk.block_on(read_id(zk, root))?.map(|id| Instance {
            id,
            zk: zk.clone(),
            root: root.into(),
            is_gone: AtomicBool::new(false),
            witness: Mutex::new(None),
        }))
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
        if read_id(&self.zk, &self.root).await?.as_ref() != Some(&self.id) {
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
