//! A small client for Apache BookKeeper: its version 3 protocol, with metadata in ZooKeeper.
//!
//! "Ledger", "entry" and "bookie" are BookKeeper's own here. Every call blocks, for a few timeouts at
//! most, and may be repeated after [`ClusterError::Unavailable`]: how long to go on trying is the caller's choice.
//! A *slot* is a bookie's position in a ledger's ensemble. Comments name the class in BookKeeper's
//! source that a rule answers to.

mod bookies;
mod cache;
mod connection;
mod fetch;
mod health;
mod instance;
mod login;
mod metadata;
mod owner;
mod packing;
mod reader;
mod recovery;
mod registry;
mod secrets;
mod tls;
mod wire;
mod writer;
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

pub use health::State;
use instance::Instance;
pub use owner::Owner;
pub use packing::Packing;
pub use reader::LedgerReader;
pub use wire::Disk;
#[cfg(any(test, fuzzing))]
pub use wire::decode_all_ways;
pub use writer::Writer;
pub use zookeeper::{Commit, Op, ZkSession};

use crate::config::{Address, Security};

/// How long a bookie or ZooKeeper gets to answer one request. It is the Java client's for an add.
const TIMEOUT: Duration = Duration::from_secs(5);
const LAYOUT: &str = "org.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory";

pub type Result<T> = std::result::Result<T, ClusterError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    /// Too little of the cluster answers. The same call may work later.
    #[error("{0}")]
    Unavailable(String),
    /// A certificate, a password or a right is wrong or missing. The same call may work once the operator has seen to it.
    #[error("{0}")]
    Refused(String),
    /// Someone is recovering the ledger, so it takes no more entries.
    #[error("the ledger has been fenced")]
    Fenced,
    /// The cluster has another instance id, or none. No call will work again.
    #[error("the cluster has been formatted")]
    Formatted,
    /// The cluster answers, and does not have it.
    #[error("{0}")]
    Lost(String),
    /// The cluster is not one that this client can use.
    #[error("{0}")]
    Unusable(String),
}

/// The end of an entry in its ledger. Both fields rise together, so two ends compare alike by either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryEnd {
    /// The ledger's length, up to and including this entry.
    pub length: u64,
    pub entry: i64,
}

impl EntryEnd {
    pub const START: EntryEnd = EntryEnd { length: 0, entry: -1 };
}

pub struct Client {
    pub zk: Arc<ZkSession>,
    pub bookies: bookies::Bookies,
    /// The node under which BookKeeper keeps its own.
    root: String,
    pub instance: Arc<Instance>,
    /// No ACL keeps those who can connect from changing its nodes.
    pub is_open_to_anyone: bool,
    cache: cache::Cache,
    _runtime: tokio::runtime::Runtime,
}

impl Client {
    pub fn connect(address: &Address, security: &Security) -> Result<Arc<Client>> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("cluster")
            .enable_all()
            .build()
            .map_err(|error| ClusterError::Unusable(format!("cannot start a thread: {error}")))?;
        let zk = Arc::new(ZkSession::new(runtime.handle().clone(), address, security));
        let root = address.root.clone();
        let layout = zk.get(&format!("{root}/{}", instance::LAYOUT_NODE))?;
        let (Some((layout, _)), Some(instance)) = (layout, Instance::find(&zk, &root)?) else {
            return Err(ClusterError::Unusable(format!(
                "ZooKeeper has no BookKeeper cluster at {root}; use the path in the bookies' metadataServiceUri"
            )));
        };
        let layout = String::from_utf8_lossy(&layout);
        // With any other layout, the bookies would not find our ledgers' nodes, and would collect their entries.
        if layout.lines().nth(1).and_then(|line| line.split(':').next()) != Some(LAYOUT) {
            return Err(ClusterError::Unusable(format!(
                "its layout is {layout:?}, and only the default one, zk+hierarchical, is supported"
            )));
        }
        let instance = Arc::new(instance);
        let registry = registry::Registry::new(zk.clone(), &root, instance.clone());
        let bookies = bookies::Bookies::new(runtime.handle().clone(), registry);
        bookies.refresh()?;
        bookies.await_probes();
        Ok(Arc::new(Client {
            is_open_to_anyone: zk.is_open_to_anyone()?,
            zk,
            bookies,
            root,
            instance,
            cache: Default::default(),
            _runtime: runtime,
        }))
    }
}
