//! A volume's nodes in ZooKeeper, and what they hold. `docs/format.md` has the layout.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::bookkeeper::{self, ClusterError};
use crate::config::Quorums;
use crate::format::{Features, WITH_FEATURES, WITHOUT_FEATURES};
use crate::ids::Time;

/// Where the nodes of deleted segments go while their ledgers must stay: for a while, and for good.
pub const FENCED: &str = "fenced";
pub const SET_ASIDE: &str = "set-aside";

/// The fields that a newer bookiefs has added. They are written back as they were read.
type UnknownFields = serde_json::Map<String, serde_json::Value>;

/// The volume's own node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    #[serde(default, skip_serializing_if = "Features::is_empty")]
    features: Features,
    pub id: Uuid,
    /// The id that the cluster had when the volume was made.
    pub instance: String,
    /// New ledgers get these.
    pub quorums: Quorums,
    /// This is unset until the first journal and catalog are durable.
    pub formatted: bool,
    /// Some of its ledgers may be gone already.
    pub destroying: bool,
    /// This rises with each claim.
    pub epoch: u64,
    /// This tells the claim from any other, also on an earlier volume of this name.
    pub token: Uuid,
    pub holder: Option<Holder>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Record {
    /// The record of a volume that has yet to be claimed for the first time.
    pub fn new(instance: String, quorums: Quorums) -> Record {
        Record {
            format: WITHOUT_FEATURES,
            features: Features::default(),
            id: Uuid::new_v4(),
            instance,
            quorums,
            formatted: false,
            destroying: false,
            epoch: 0,
            token: Uuid::nil(),
            holder: None,
            unknown: UnknownFields::new(),
        }
    }

    /// The version is read first, as a later format may have other fields.
    pub fn decode(path: &str, bytes: &[u8]) -> bookkeeper::Result<Record> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = decode(path, bytes)?;
        if format > WITH_FEATURES {
            return Err(ClusterError::Unusable(format!(
                "it has format {format}, newer than this bookiefs reads ({WITH_FEATURES}); upgrade bookiefs"
            )));
        }
        decode(path, bytes)
    }

    pub fn features(&self) -> &Features {
        &self.features
    }

    pub fn set_features(&mut self, features: Features) {
        self.format = features.version();
        self.features = features;
    }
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

    /// The holder that `bookiefs volume destroy` claims a volume as. It has no store.
    pub fn destroyer() -> Holder {
        Holder::new(Uuid::nil(), "(bookiefs volume destroy)".into(), false)
    }

    pub fn is_destroyer(&self) -> bool {
        self.store.is_nil()
    }

    /// A copy of a STORE has its id, but another host or path.
    pub fn is(&self, other: &Holder) -> bool {
        (self.store, &self.host, &self.path) == (other.store, &other.host, &other.path)
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [host, path, since] =
            [&self.host, &self.path, &self.since].map(|text| text.replace(char::is_control, " "));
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
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl Node {
    pub fn open_part(&self) -> Option<Part> {
        self.parts.last().copied().filter(|part| part.end.is_none())
    }

    pub fn end_last_part(&mut self, len: u64) {
        if let Some(part) = self.parts.last_mut() {
            part.end = Some(part.start + len);
        }
    }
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
        .map_err(|error| ClusterError::Unusable(format!("the node {path} is unreadable ({error})")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Feature, Need, Tag};

    const RELEASED_RECORD: &str = concat!(
        r#"{"format":1,"id":"0f0e0d0c-0b0a-4908-8706-050403020100","instance":"cluster","#,
        r#""quorums":{"ensemble":3,"write":3,"ack":2},"formatted":true,"destroying":false,"epoch":7,"#,
        r#""token":"00010203-0405-4607-8809-0a0b0c0d0e0f","holder":{"store":"0f0e0d0c-0b0a-4908-8706-050403020100","#,
        r#""has_spool":true,"host":"web1","path":"/srv/store","since":"2026-01-01T00:00:00Z"}}"#
    );
    const RELEASED_NODE: &str =
        r#"{"parts":[{"ledger":5,"start":0,"end":null}],"allocated":64,"keep":false}"#;

    fn text(value: &impl Serialize) -> String {
        String::from_utf8(encode(value)).unwrap()
    }

    fn record(text: &str) -> bookkeeper::Result<Record> {
        Record::decode("/volume", text.as_bytes())
    }

    #[test]
    fn nodes_of_format_1_are_written_back_byte_for_byte() {
        assert_eq!(text(&record(RELEASED_RECORD).unwrap()), RELEASED_RECORD);
        assert_eq!(text(&decode::<Node>("/node", RELEASED_NODE.as_bytes()).unwrap()), RELEASED_NODE);
    }

    #[test]
    fn fields_that_a_newer_version_added_are_kept() {
        let extend =
            |json: &str| format!(r#"{},"tier":{{"cold":18446744073709551615}}}}"#, &json[..json.len() - 1]);
        assert_eq!(text(&record(&extend(RELEASED_RECORD)).unwrap()), extend(RELEASED_RECORD));
        assert_eq!(
            text(&decode::<Node>("/node", extend(RELEASED_NODE).as_bytes()).unwrap()),
            extend(RELEASED_NODE)
        );
    }

    #[test]
    fn the_first_feature_makes_format_2_and_a_later_format_is_refused_by_number() {
        let mut features = Features::default();
        features.add(Feature { name: "future".into(), tag: Tag { number: 999, need: Need::Write } });
        let mut upgraded = record(RELEASED_RECORD).unwrap();
        upgraded.set_features(features.clone());
        let stored = text(&upgraded);
        assert!(
            stored.starts_with(
                r#"{"format":2,"features":[{"name":"future","number":999,"need":"write"}],"id""#
            )
        );
        assert_eq!(record(&stored).unwrap().features(), &features);
        assert!(record(r#"{"format":3}"#).err().unwrap().to_string().contains("it has format 3, newer than"));
    }
}
