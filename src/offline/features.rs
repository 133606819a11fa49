//! Compares the features that a store lists with those that its rows belong to.

use super::Survey;
use crate::error::Result;
use crate::format::Feature;
use crate::medium::Intent;

impl Survey {
    /// Fails if the store needs a newer bookiefs. The rows say so even if the cookie that listed their feature is lost.
    pub(super) fn check_features(&mut self, intent: Intent) -> Result<()> {
        let of_inodes = self.catalog.inodes().filter_map(|(_, inode)| Some(inode.body.feature()?.tag));
        for tag in self.catalog.extensions().map(|(key, _)| key.tag).chain(of_inodes) {
            if !self.features.contains(tag) {
                let feature = Feature::from_tag(tag);
                self.findings
                    .push(format!("the store uses the feature {:?}, and does not list it", feature.name));
                self.features.add(feature);
            }
        }
        self.features.check_support(intent.writes())?;
        for feature in self.features.iter().filter(|feature| !feature.is_known()) {
            self.notes.push(format!(
                "this bookiefs does not know the feature {:?}, so what that stores was not checked",
                feature.name
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::catalog::{CatalogFile, Change, ExtensionKey, Owner};
    use crate::config::Settings;
    use crate::format::{Features, Need, Tag};
    use crate::ids::Time;
    use crate::medium::{self, Layout};

    fn settings() -> Settings {
        let mut sources = crate::config::Sources::default();
        sources.add_options("journal-size=4MiB,reserve=0,full-threshold=100%").unwrap();
        sources.settings().unwrap()
    }

    /// Makes a store as a newer bookiefs would leave it, with one row of the feature "future".
    fn newer_store(store: &Path, need: Need) -> Tag {
        let mut layout = Layout::inspect(store, &settings()).unwrap();
        let medium = medium::open(&mut layout, &settings(), Intent::Mount).unwrap();
        crate::bookie::create(&*medium, &settings(), Time::now()).unwrap();
        layout.finish().unwrap();

        let tag = Tag { number: 999, need };
        let mut features = Features::default();
        features.add(Feature { name: "future".into(), tag });
        medium.set_features(&features).unwrap();
        let key = ExtensionKey { owner: Owner::Store, tag, name: Box::default() };
        let mut edit = Vec::new();
        Change::encode_all(&[Change::Extension(key, Some(b"value"[..].into()))], &mut edit);
        let (mut catalog, _) = CatalogFile::load(&*medium).unwrap();
        catalog.commit(&*medium, &edit).unwrap();
        tag
    }

    fn survey(store: &Path, intent: Intent) -> Result<Survey> {
        Survey::take(store, &settings(), intent, &|_, _| {})
    }

    fn refusal(store: &Path, intent: Intent) -> String {
        survey(store, intent).map(drop).unwrap_err().to_string()
    }

    #[test]
    fn a_repair_lists_again_the_features_of_a_lost_cookie_and_keeps_their_rows() {
        let dir = tempfile::tempdir().unwrap();
        let tag = newer_store(dir.path(), Need::Ignorable);
        fs::remove_file(dir.path().join("COOKIE")).unwrap();

        let damaged = survey(dir.path(), Intent::Repair).unwrap();
        assert!(
            damaged.findings.iter().any(|finding| finding.contains("\"number-999\", and does not list it"))
        );
        damaged.repair(settings()).unwrap();

        assert!(fs::read_to_string(dir.path().join("COOKIE")).unwrap().starts_with("format = 2\n"));
        let repaired = survey(dir.path(), Intent::Inspect).unwrap();
        assert_eq!(repaired.findings, [""; 0]);
        let rows: Vec<_> = repaired.catalog.extensions().map(|(key, value)| (key.tag, value)).collect();
        assert_eq!(rows, [(tag, &b"value"[..])]);
    }

    #[test]
    fn a_store_that_needs_a_feature_to_be_written_is_checked_and_not_repaired() {
        let dir = tempfile::tempdir().unwrap();
        newer_store(dir.path(), Need::Write);
        let checked = survey(dir.path(), Intent::Inspect).unwrap();
        assert!(
            checked.findings.is_empty() && checked.notes[0].contains("does not know the feature \"future\"")
        );
        drop(checked);
        assert!(
            refusal(dir.path(), Intent::Repair).contains("\"future\", without which it cannot be changed")
        );

        fs::remove_file(dir.path().join("COOKIE")).unwrap();
        assert!(
            refusal(dir.path(), Intent::Repair)
                .contains("\"number-999\", without which it cannot be changed")
        );
        assert!(!dir.path().join("COOKIE").exists());
    }

    #[test]
    fn a_store_that_needs_a_feature_to_be_read_is_refused_even_without_its_cookie() {
        let dir = tempfile::tempdir().unwrap();
        newer_store(dir.path(), Need::Read);
        assert!(refusal(dir.path(), Intent::Inspect).contains("\"future\", without which it cannot be read"));
        fs::remove_file(dir.path().join("COOKIE")).unwrap();
        assert!(
            refusal(dir.path(), Intent::Inspect).contains("\"number-999\", without which it cannot be read")
        );
    }
}
