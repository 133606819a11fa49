//! A ledger's node in ZooKeeper: its id, its path and its content.

use prost::Message;

use super::instance::COUNTER_NODE;
use super::{Client, ClusterError, Commit, EntryEnd, Op, Owner, Packing, Result, packing};
use crate::config::Quorums;

/// The message follows this, after its length (`LedgerMetadataSerDe`).
const HEADER: &[u8] = b"BookieMetadataFormatVersion\t3\n";
const CRC32C: i32 = 3;
/// Where the counter of a ZooKeeper node ends, and with it the short ids and paths.
const SHORT_IDS: i64 = i32::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum LedgerState {
    Open = 1,
    InRecovery = 2,
    Closed = 3,
}

/// This has every field of `LedgerMetadataFormat`, so that an update loses none.
#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(uint32, required, tag = 1)]
    pub write_quorum: u32,
    #[prost(uint32, required, tag = 2)]
    ensemble_size: u32,
    #[prost(uint64, required, tag = 3)]
    length: u64,
    #[prost(int64, required, tag = 4)]
    last_entry: i64,
    #[prost(enumeration = "LedgerState", required, tag = 5)]
    pub state: i32,
    #[prost(message, repeated, tag = 6)]
    fragments: Vec<Fragment>,
    #[prost(int32, optional, tag = 7)]
    digest: Option<i32>,
    #[prost(bytes, optional, tag = 8)]
    password: Option<Vec<u8>>,
    #[prost(uint32, required, tag = 9)]
    pub ack_quorum: u32,
    #[prost(int64, optional, tag = 10)]
    created: Option<i64>,
    #[prost(message, repeated, tag = 11)]
    labels: Vec<Label>,
    #[prost(int64, optional, tag = 12)]
    creator: Option<i64>,
}

/// The bookies that hold the entries from `first` on.
#[derive(Clone, Message)]
pub struct Fragment {
    #[prost(string, repeated, tag = 1)]
    pub ensemble: Vec<String>,
    #[prost(int64, required, tag = 2)]
    pub first: i64,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(string, required, tag = 1)]
    key: String,
    #[prost(bytes, required, tag = 2)]
    value: Vec<u8>,
}

impl Metadata {
    pub fn new(quorums: Quorums, ensemble: Vec<String>, labels: &[(&str, &str)]) -> Metadata {
        Metadata {
            write_quorum: quorums.write,
            ensemble_size: quorums.ensemble,
            length: 0,
            last_entry: -1,
            state: LedgerState::Open.into(),
            fragments: vec![Fragment { ensemble, first: 0 }],
            digest: Some(CRC32C),
            password: Some(Vec::new()),
            ack_quorum: quorums.ack,
            created: Some(crate::ids::Time::now().millis() as i64),
            labels: labels
                .iter()
                .map(|&(key, value)| Label { key: key.into(), value: value.into() })
                .collect(),
            creator: Some(fastrand::i64(1..)),
        }
    }

    pub fn parse(id: u64, bytes: &[u8]) -> Result<Metadata> {
        let unusable = |why| ClusterError::Unusable(format!("BookKeeper ledger {id} {why}"));
        let body =
            bytes.strip_prefix(HEADER).ok_or_else(|| unusable("has metadata of another version than 3"))?;
        match Metadata::decode_length_delimited(body).ok().filter(Metadata::is_valid) {
            None => Err(ClusterError::Lost(format!("the metadata of BookKeeper ledger {id} is unreadable"))),
            Some(metadata) if metadata.digest != Some(CRC32C) => {
                Err(unusable("has other digests than CRC32C"))
            }
            Some(metadata) => Ok(metadata),
        }
    }

    fn is_valid(&self) -> bool {
        [1, self.ack_quorum, self.write_quorum, self.ensemble_size, Quorums::MOST].is_sorted()
            && self.fragments.first().is_some_and(|fragment| fragment.first == 0)
            && self.fragments.is_sorted_by_key(|fragment| fragment.first)
            && self.fragments.iter().all(|fragment| fragment.ensemble.len() == self.ensemble_size as usize)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [HEADER, &self.encode_length_delimited_to_vec()].concat()
    }

    pub fn label(&self, key: &str) -> Option<&[u8]> {
        self.labels.iter().find(|label| label.key == key).map(|label| &label.value[..])
    }

    pub fn packing(&self) -> Packing {
        let (key, value) = packing::LABEL;
        if self.label(key) == Some(value.as_bytes()) { Packing::Zstd } else { Packing::Plain }
    }

    /// Where the ledger ends, once it is closed.
    pub fn end(&self) -> Option<EntryEnd> {
        (self.state() == LedgerState::Closed)
            .then_some(EntryEnd { entry: self.last_entry, length: self.length })
    }

    pub fn close(&mut self, end: EntryEnd) {
        self.set_state(LedgerState::Closed);
        self.last_entry = end.entry;
        self.length = end.length;
    }

    pub fn fragment_of(&self, entry: i64) -> &Fragment {
        &self.fragments[self.fragments.partition_point(|fragment| fragment.first <= entry).max(1) - 1]
    }

    pub fn last_fragment(&self) -> &Fragment {
        self.fragment_of(i64::MAX)
    }

    /// Makes `fragment` the last. One that starts at the same entry has confirmed nothing, and goes.
    pub fn push_fragment(&mut self, fragment: &Fragment) {
        self.fragments.retain(|other| other.first < fragment.first);
        self.fragments.push(fragment.clone());
    }

    /// The slots in the ensemble that `entry` goes to (`RoundRobinDistributionSchedule`).
    pub fn write_set(&self, entry: i64) -> impl Iterator<Item = usize> + use<> {
        let size = self.ensemble_size as usize;
        (0..self.write_quorum as usize).map(move |step| (entry as usize + step) % size)
    }

    /// Whether no ack quorum can be formed without one of the slots that have `answered`.
    pub fn is_covered(&self, answered: &[bool]) -> bool {
        let silent = |entry| self.write_set(entry).filter(|slot| !answered[*slot]).count();
        (0..self.ensemble_size.into()).all(|entry| silent(entry) < self.ack_quorum as usize)
    }
}

/// A ledger's node, relative to the root. Bookies collect the entries of a ledger that is anywhere else (`StringUtils`).
fn path(id: u64) -> String {
    if id < SHORT_IDS as u64 {
        let digits = format!("{id:010}");
        format!("{}/{}/L{}", &digits[..2], &digits[2..6], &digits[6..])
    } else {
        let digits = format!("{id:019}");
        format!(
            "{}/{}/{}/{}/L{}",
            &digits[..3],
            &digits[3..7],
            &digits[7..11],
            &digits[11..15],
            &digits[15..]
        )
    }
}

impl Client {
    pub(super) fn path(&self, id: u64) -> String {
        format!("{}/{}", self.root, path(id))
    }

    /// An id that no client has had (`LongZkLedgerIdGenerator`). When one counter ends, the next
    /// takes over, and its number is the high half of the id.
    pub(super) fn new_id(&self) -> Result<u64> {
        let long = format!("{}/idgen-long", self.root);
        let counters = self.zk.children(&long)?;
        let mut high =
            counters.iter().filter_map(|name| name.strip_prefix("HOB-")?.parse().ok()).max().unwrap_or(0u64);
        loop {
            let dir = if high == 0 {
                format!("{}/{COUNTER_NODE}", self.root)
            } else {
                format!("{long}/HOB-{high:010}")
            };
            match self.zk.next_sequence_number(&dir, "ID-")? {
                Some(low @ 0..SHORT_IDS) => return Ok(high << 32 | low as u64),
                Some(_) => high += 1,
                None => self.instance.mkdir(&dir)?,
            }
        }
    }

    /// The metadata, and the version of its node. With an `owner`, a ledger that is not its own counts as lost.
    pub(super) fn metadata(&self, id: u64, owner: Option<&Owner>) -> Result<(Metadata, i32)> {
        self.instance.check()?;
        let outcome = match self.zk.get(&self.path(id))? {
            None => Err(ClusterError::Lost(format!("BookKeeper ledger {id} does not exist"))),
            Some((bytes, version)) => match (Metadata::parse(id, &bytes), owner) {
                (Ok(metadata), Some(owner)) if !owner.owns(&metadata) => Err(foreign(id)),
                // It is of a kind that this client never makes.
                (Err(ClusterError::Unusable(_)), Some(_)) => Err(foreign(id)),
                (parsed, _) => parsed.map(|metadata| (metadata, version)),
            },
        };
        if outcome.is_err() {
            // Only within one instance is this the loss of a single ledger.
            self.instance.verify()?;
        }
        outcome
    }

    /// Fails with [`ClusterError::Lost`] unless the ledger exists and is `owner`'s.
    pub fn check_owner(&self, id: u64, owner: &Owner) -> Result<()> {
        self.metadata(id, Some(owner)).map(drop)
    }

    /// Stores what `change` makes of the metadata, unless the ledger is closed. Returns what is stored.
    /// It reads first, as AutoRecovery rewrites the older fragments of ledgers that are still open.
    pub(super) fn update(
        &self,
        id: u64,
        owner: &Owner,
        change: impl Fn(&mut Metadata) -> Result<()>,
    ) -> Result<Metadata> {
        loop {
            let (mut metadata, version) = self.metadata(id, Some(owner))?;
            if metadata.end().is_some() {
                return Ok(metadata);
            }
            change(&mut metadata)?;
            let set = Op::Set(self.path(id), metadata.to_bytes(), Some(version));
            if self.instance.commit(&[set])? == Commit::Done {
                return Ok(metadata);
            }
        }
    }

    /// The step that deletes a ledger, unless it is not shown to be `owner`'s. The bookies free its
    /// space when they next collect garbage.
    pub fn deletion(&self, id: u64, owner: &Owner) -> Result<Option<Op>> {
        match self.check_owner(id, owner) {
            Ok(()) => Ok(Some(Op::Delete(self.path(id)))),
            Err(ClusterError::Lost(why)) => {
                log::info!("not deleting a ledger: {why}");
                Ok(None)
            }
            Err(other) => Err(other),
        }
    }
}

fn foreign(id: u64) -> ClusterError {
    ClusterError::Lost(format!("BookKeeper ledger {id} does not belong to this volume"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_grow_longer_where_bookkeepers_do() {
        assert_eq!(path(9_999), "00/0000/L9999");
        assert_eq!(path(10_000), "00/0001/L0000");
        assert_eq!(path((1 << 31) - 2), "21/4748/L3646");
        assert_eq!(path((1 << 31) - 1), "000/0000/0021/4748/L3647");
    }

    #[test]
    fn a_fence_holds_once_no_ack_quorum_is_left() {
        let covered = |ensemble, write, ack, answered: &[bool]| {
            Metadata::new(Quorums { ensemble, write, ack }, Vec::new(), &[]).is_covered(answered)
        };
        assert!(covered(3, 3, 2, &[true, false, true]));
        assert!(!covered(3, 3, 2, &[true, false, false]));
        assert!(!covered(3, 3, 1, &[true, true, false]));
        assert!(covered(4, 2, 2, &[true, false, true, false]));
        assert!(!covered(4, 2, 2, &[false, true, true, false]));
    }
}
