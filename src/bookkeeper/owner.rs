//! The labels in a ledger's metadata that say whose it is. An id alone is no proof of that.

use uuid::Uuid;

use super::metadata::Metadata;

const APPLICATION: (&str, &str) = ("application", "bookiefs");
const VOLUME: &str = "volume";
const VOLUME_ID: &str = "volume-id";

/// The volume that a ledger must belong to.
#[derive(Clone)]
pub struct Owner {
    name: String,
    id: String,
}

impl Owner {
    pub fn new(name: &str, id: Uuid) -> Owner {
        Owner { name: name.into(), id: id.to_string() }
    }

    pub(super) fn labels(&self) -> [(&str, &str); 3] {
        [APPLICATION, (VOLUME, &self.name), (VOLUME_ID, &self.id)]
    }

    pub(super) fn owns(&self, metadata: &Metadata) -> bool {
        let has = |(key, value): (&str, &str)| metadata.label(key) == Some(value.as_bytes());
        // The first release labels its ledgers with the volume's name only.
        let has_other_id = metadata.label(VOLUME_ID).is_some_and(|id| id != self.id.as_bytes());
        has(APPLICATION) && has((VOLUME, &self.name)) && !has_other_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Quorums;

    #[test]
    fn a_volume_owns_its_ledgers_of_any_release_and_no_others() {
        let owner = Owner::new("web", Uuid::new_v4());
        let owns = |labels: &[(&str, &str)]| {
            owner.owns(&Metadata::new(Quorums { ensemble: 1, write: 1, ack: 1 }, Vec::new(), labels))
        };
        assert!(owns(&owner.labels()));
        assert!(owns(&[("application", "bookiefs"), ("volume", "web"), ("segment", "0000000001.log")]));
        assert!(!owns(&Owner::new("web", Uuid::new_v4()).labels()));
        assert!(!owns(&[("application", "bookiefs"), ("volume", "mail")]));
        assert!(!owns(&[("application", "pulsar"), ("volume", "web")]));
        assert!(!owns(&[]));
    }
}
