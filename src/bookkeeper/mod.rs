//! A small client for Apache BookKeeper: its version 3 protocol, with metadata in ZooKeeper.
//!
//! "Ledger", "entry" and "bookie" are BookKeeper's own here. Every call blocks, for a few timeouts at
//! most, and may be repeated after [`Fault::Away`]: how long to go on trying is the caller's choice.
//! Comments name the class in BookKeeper's source that a rule answers to.

mod bookies;
mod connection;
mod metadata;
mod reader;
mod recovery;
mod wire;
mod writer;
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

pub use bookies::State;
pub use reader::Reader;
#[cfg(any(test, fuzzing))]
pub use wire::decode_all_ways;
pub use writer::Writer;
pub use zookeeper::{Op, Refusal, Zoo};

use crate::config::Address;

/// How long a bookie or ZooKeeper gets to answer one request. It is the Java client's for an add.
const TIMEOUT: Duration = Duration::from_secs(5);
const LAYOUT: &str = "org.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory";

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Too little of the cluster answers. The same call may work later.
    #[error("{0}")]
    Away(String),
    /// Someone is recovering the ledger, so it takes no more entries.
    #[error("the ledger has been fenced")]
    Fenced,
    /// The cluster answers, and does not have it.
    #[error("{0}")]
    Lost(String),
    /// The cluster is not one that this client can use.
    #[error("{0}")]
    Unfit(String),
}

/// The end of an entry in its ledger. Both fields rise together, so marks order by either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// Of the ledger, up to and including this entry.
    pub length: u64,
    pub entry: i64,
}

impl Mark {
    pub const START: Mark = Mark { length: 0, entry: -1 };
}

pub struct Client {
    pub zoo: Zoo,
    pub bookies: bookies::Bookies,
    /// The node under which BookKeeper keeps its own.
    root: String,
    /// Changes when the cluster is formatted, after which its ledger ids mean other ledgers.
    pub instance: String,
    caches: reader::Caches,
    _runtime: tokio::runtime::Runtime,
}

impl Client {
    pub fn connect(address: &Address) -> Result<Arc<Client>> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("cluster").enable_all().build();
        let runtime = runtime.map_err(|error| Fault::Unfit(format!("cannot start a thread: {error}")))?;
        let (zoo, root) = (Zoo::new(runtime.handle().clone(), &address.hosts), address.root.clone());
        let text = |name: &str| {
            let node = zoo.get(&format!("{root}/{name}"))?;
            let no_cluster = || {
                Fault::Unfit(format!(
                    "ZooKeeper has no BookKeeper cluster at {root}; use the path in the bookies' metadataServiceUri"
                ))
            };
            node.map(|(data, _)| String::from_utf8_lossy(&data).into_owned()).ok_or_else(no_cluster)
        };
        let (layout, instance) = (text("LAYOUT")?, text("INSTANCEID")?);
        // With any other, the bookies would not find our ledgers' nodes, and would collect their entries.
        if layout.lines().nth(1).and_then(|line| line.split(':').next()) != Some(LAYOUT) {
            return Err(Fault::Unfit(format!(
                "its layout is {layout:?}, and only the default one, zk+hierarchical, is supported"
            )));
        }
        let bookies = bookies::Bookies::new(runtime.handle().clone(), &root);
        bookies.refresh(&zoo)?;
        bookies.await_probes();
        Ok(Arc::new(Client { zoo, bookies, root, instance, caches: Default::default(), _runtime: runtime }))
    }
}
