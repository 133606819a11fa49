//! What names a volume on a BookKeeper cluster, and how many copies it keeps.

use serde::{Deserialize, Serialize};

use super::{BadSetting, Settings, check_order};

/// ZooKeeper's servers, and the node under which BookKeeper keeps its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub hosts: Vec<String>,
    pub root: String,
}

/// Whether `word` is made of ASCII letters, digits and the characters of `punctuation`.
fn is_word(word: &str, punctuation: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether `name` is safe as the name of a node in ZooKeeper.
fn is_node_name(name: &str) -> bool {
    is_word(name, ".-_") && !name.starts_with('.')
}

/// `host:port`, with ZooKeeper's usual port if `server` has none.
fn with_port(server: &str) -> Option<String> {
    // The colons of a bracketed IPv6 address do not start a port.
    let (host, port) = match server.rsplit_once(':') {
        Some(parts) if !server.ends_with(']') => parts,
        _ => (server, "2181"),
    };
    let is_valid = is_word(host, ".-_[]:") && port.parse::<u16>().is_ok();
    is_valid.then(|| format!("{host}:{port}"))
}

impl Address {
    /// As in a bookie's `metadataServiceUri`. The error completes a sentence whose subject is the text.
    pub fn parse(text: &str) -> Result<Address, String> {
        let malformed = || "is not an address such as zk://zk1:2181;zk2:2181/ledgers".to_owned();
        let (scheme, rest) = text.split_once("://").ok_or_else(malformed)?;
        if !["zk", "zk+hierarchical", "zk+null"].contains(&scheme.to_lowercase().as_str()) {
            return Err(
                "is not a zk:// address: only ZooKeeper, with the hierarchical layout, is supported".into()
            );
        }
        let (hosts, root) = rest.trim_end_matches('/').split_once('/').ok_or_else(|| {
            "lacks the path: add /ledgers, and in -o put `;` between the servers, in quotes".to_owned()
        })?;
        if !root.split('/').all(is_node_name) {
            return Err(malformed());
        }
        let hosts: Option<_> = hosts.split([';', ',']).map(str::trim).map(with_port).collect();
        Ok(Address { hosts: hosts.ok_or_else(malformed)?, root: format!("/{root}") })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "zk://{}{}", self.hosts.join(";"), self.root)
    }
}

pub fn volume_name(text: &str) -> Result<String, String> {
    if !is_node_name(text) || text.len() > 128 {
        return Err(
            "is not a name such as web1: use up to 128 letters, digits and `.-_`, with no dot first".into()
        );
    }
    Ok(text.into())
}

pub(super) fn bookie_count(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(count @ 1..=Quorums::MOST) => Ok(count),
        _ => Err(format!("is not a number of bookies from 1 to {}", Quorums::MOST)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quorums {
    /// How many bookies a ledger is spread over.
    pub ensemble: u32,
    /// How many of them get each entry.
    pub write: u32,
    /// How many must have it before it is confirmed.
    pub ack: u32,
}

impl Quorums {
    pub const MOST: u32 = 32;
}

impl Settings {
    /// Those that are given, and the others as near to `usual` as they allow.
    #[cfg_attr(not(any(test, feature = "cluster")), allow(dead_code))]
    pub fn quorums(&self, usual: Option<Quorums>) -> Quorums {
        let usual = usual.unwrap_or(Quorums { ensemble: 3, write: 3, ack: 2 });
        let within_given =
            usual.write.max(self.ack_quorum.unwrap_or(1)).min(self.ensemble.unwrap_or(Quorums::MOST));
        let write = self.write_quorum.unwrap_or(within_given);
        Quorums {
            ensemble: self.ensemble.unwrap_or(usual.ensemble.max(write)),
            write,
            ack: self.ack_quorum.unwrap_or(usual.ack.min(write)),
        }
    }

    pub(super) fn validate_cluster(&self) -> Result<(), BadSetting> {
        let quorums = [
            ("ack-quorum", self.ack_quorum),
            ("write-quorum", self.write_quorum),
            ("ensemble", self.ensemble),
        ];
        let given: Vec<_> = quorums.into_iter().filter_map(|(name, count)| Some((name, count?))).collect();
        for [(lower, low), (higher, high)] in given.array_windows() {
            check_order(lower, low, higher, high)?;
        }
        if self.cluster.is_some() {
            return self.validate_volume();
        }
        let needs_cluster = |name: &str| {
            Err(BadSetting(format!(
                "{name} is for a volume; add cluster=zk://HOST:2181/ledgers, or leave it out"
            )))
        };
        if self.volume.is_some() {
            return needs_cluster("volume");
        }
        if self.takeover {
            return needs_cluster("takeover");
        }
        if let Some((name, _)) = given.first() {
            return needs_cluster(name);
        }
        if let Some((name, _)) = self.security.given().next() {
            return needs_cluster(name);
        }
        Ok(())
    }

    fn validate_volume(&self) -> Result<(), BadSetting> {
        if self.volume.is_none() {
            return Err(BadSetting("cluster needs a volume on it; add volume=NAME".into()));
        }
        if self.takeover && self.read_only {
            return Err(BadSetting("takeover is for writing, and ro follows the holder; keep one".into()));
        }
        let local_only = |name: &str, why: &str| {
            Err(BadSetting(format!("{name} does not work on a volume, as {why}; leave it out")))
        };
        if !self.ledger_dirs.is_empty() {
            return local_only("ledger-dirs", "its entry logs are on the bookies");
        }
        if self.reserve.is_some() {
            return local_only("reserve", "no space can be set aside on a bookie");
        }
        if self.clean_threshold.is_some() {
            return local_only(
                "clean-threshold",
                "bookies free space too late for their usage to show what a deletion gained",
            );
        }
        Ok(())
    }
}
