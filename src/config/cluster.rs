//! What names a volume on a BookKeeper cluster, and how many copies it keeps.

use serde::{Deserialize, Serialize};

use super::{BadSetting, Settings, in_order};

/// ZooKeeper's servers, and the node under which BookKeeper keeps its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub hosts: Vec<String>,
    pub root: String,
}

fn is_plain(word: &str, also: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
}

impl Address {
    /// As in a bookie's `metadataServiceUri`. The error goes on from the text as its subject.
    pub fn parse(text: &str) -> Result<Address, String> {
        let not_one = || "is not an address such as zk://zk1:2181;zk2:2181/ledgers".to_owned();
        let (scheme, rest) = text.split_once("://").ok_or_else(not_one)?;
        if !["zk", "zk+hierarchical", "zk+null"].contains(&scheme.to_lowercase().as_str()) {
            return Err(
                "is not a zk:// address: only ZooKeeper, with the hierarchical layout, is supported".into()
            );
        }
        let (hosts, root) = rest.trim_end_matches('/').split_once('/').ok_or_else(|| {
            "lacks the path: add /ledgers, and in -o put `;` between the servers, in quotes".to_owned()
        })?;
        let host = |host: &str| {
            let (name, port) =
                host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, "2181"));
            (is_plain(name, ".-_[]:") && port.parse::<u16>().is_ok()).then(|| format!("{name}:{port}"))
        };
        let hosts = hosts.split([';', ',']).map(str::trim).map(host).collect::<Option<_>>();
        let is_path = root.split('/').all(|name| is_plain(name, ".-_") && !name.starts_with('.'));
        Ok(Address { hosts: hosts.filter(|_| is_path).ok_or_else(not_one)?, root: format!("/{root}") })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "zk://{}{}", self.hosts.join(";"), self.root)
    }
}

pub fn volume_name(text: &str) -> Result<String, String> {
    match is_plain(text, ".-_") && text.len() <= 128 && !text.starts_with('.') {
        true => Ok(text.into()),
        false => {
            Err("is not a name such as web1: use up to 128 letters, digits and `.-_`, with no dot first"
                .into())
        }
    }
}

pub(super) fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=Quorums::MOST).contains(count));
    count.ok_or_else(|| format!("is not a number of bookies from 1 to {}", Quorums::MOST))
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
        let counts = [
            ("ack-quorum", self.ack_quorum),
            ("write-quorum", self.write_quorum),
            ("ensemble", self.ensemble),
        ];
        let counts: Vec<_> = counts.into_iter().filter_map(|(name, count)| Some((name, count?))).collect();
        counts.array_windows().try_for_each(|[low, high]| in_order(*low, *high))?;
        let on_cluster = self.cluster.is_some();
        let needs_cluster = [("volume", self.volume.is_some()), ("takeover", self.takeover)];
        let needs_cluster = needs_cluster.into_iter().filter(|(_, given)| *given).map(|(name, _)| name);
        let local_only = [
            ("ledger-dirs", !self.ledger_dirs.is_empty(), "its entry logs are on the bookies"),
            ("reserve", self.reserve.is_some(), "no space can be set aside on a bookie"),
            ("clean-threshold", self.clean_threshold.is_some(), "bookies free space too late to judge by"),
        ];
        let problem = if !on_cluster {
            let name = needs_cluster.chain(counts.iter().map(|(name, _)| *name)).next();
            name.map(|name| {
                format!("{name} is for a volume; add cluster=zk://HOST:2181/ledgers, or leave it out")
            })
        } else if self.volume.is_none() {
            Some("cluster needs a volume on it; add volume=NAME".into())
        } else if self.takeover && self.read_only {
            Some("takeover is for writing, and ro follows the holder; keep one".into())
        } else {
            let given = local_only.into_iter().find(|(_, given, _)| *given);
            given.map(|(name, _, why)| format!("{name} does not work on a volume, as {why}; leave it out"))
        };
        problem.map_or(Ok(()), |problem| Err(BadSetting(problem)))
    }
}
