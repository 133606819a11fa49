//! A volume's nodes in ZooKeeper, and what they hold. `docs/format.md` has the layout.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::bookkeeper::{self, Fault};
use crate::config::Quorums;
use crate::format::Features;
use crate::ids::Time;

/// Where the nodes of deleted segments go while their ledgers must stay: for a while, and for good.
pub const FENCED: &str = "fenced";
pub const SET_ASIDE: &str = "set-aside";

/// The volume's own node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    #[serde(default, skip_serializing_if = "Features::is_empty")]
    pub features: Features,
    pub id: Uuid,
    /// The cluster's, when the volume was made.
    pub instance: String,
    /// For new ledgers.
    pub quorums: Quorums,
    /// Unset until the first journal and catalog are durable.
    pub formatted: bool,
    /// Some of its ledgers may be gone already.
    pub destroying: bool,
    /// Rises with each claim.
    pub epoch: u64,
    /// Tells the claim from any other, also on an earlier volume of this name.
    pub token: Uuid,
    pub holder: Option<Holder>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub store: Uuid,
    /// What that store has in its spool carries on from the journal, and is not left over from before another holder.
    pub has_spool: bool,
    host: String,
    path: String,
    since: String,
}

impl Holder {
    pub fn new(store: Uuid, path: String, has_spool: bool) -> Holder {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Holder { store, has_spool, host, path, since: Time::now().to_string() }
    }

    /// A copy of a STORE has its id, but is in another place.
    pub fn is(&self, other: &Holder) -> bool {
        (self.store, &self.host, &self.path) == (other.store, &other.host, &other.path)
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [host, path, since] =
            [&self.host, &self.path, &self.since].map(|it| it.replace(char::is_control, " "));
        write!(out, "{host}:{path} since {since}")
    }
}

/// A segment's node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    /// A ledger takes no entries once its writer is gone, so each writer adds a part.
    pub parts: Vec<Part>,
    /// The size that it was prepared for.
    pub allocated: u64,
    /// A repair has asked for its ledgers to outlive it.
    pub keep: bool,
}

/// The segment's bytes from `start` to `end` are the ledger's first. It may have more, which do not count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Part {
    pub ledger: u64,
    pub start: u64,
    /// Absent while the ledger is open, as only the last can be.
    pub end: Option<u64>,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data always encodes")
}

pub fn decode<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> bookkeeper::Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Fault::Unfit(format!("the node {path} is unreadable ({error})")))
}
