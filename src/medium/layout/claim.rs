//! Makes a store's directories, and writes their cookies.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::Layout;
use crate::error::{Action, During, Result};
use crate::format::Features;
use crate::medium::Role;
use crate::medium::cookie::{Cookie, Member};

impl Layout {
    /// Creates the directories that are new, and records where all of them are.
    pub(in crate::medium) fn claim(&mut self) -> Result<()> {
        Cookie::discard_draft(&self.store);
        // A new store lists its directories before it makes them, so that a crash leaves one that
        // the next mount can finish. An old store lists a directory only once it exists.
        if self.is_new() {
            self.write_manifest()?;
        }
        for member in self.manifest.dirs.iter().filter(|member| self.unclaimed.contains(&member.id)) {
            match self.claim_member(member) {
                // A full disk must not stop the mount. The index stays in memory until the next one.
                Err(error) if error.is_no_space() && member.role == Role::Index && !self.is_new() => {}
                outcome => outcome?,
            }
        }
        if self.stored.as_ref() == Some(&self.manifest) {
            // The process that listed a directory or a feature may have died between its rename and its sync.
            return Cookie::sync(&self.store);
        }
        self.write_manifest()
    }

    fn claim_member(&self, member: &Member) -> Result<()> {
        let dir = self.path(member);
        Layout::create_private(&dir)?;
        Cookie::new(self.manifest.store, member.id, Some(member.role)).write(&dir)
    }

    /// Has the next [`Layout::claim`] list these features, in the same write as the directories.
    pub(in crate::medium) fn stage_features(&mut self, features: Features) {
        self.manifest.set_features(features);
    }

    /// Records which volume the store belongs to. One that is formatted needs no more from a new store.
    #[cfg(feature = "cluster")]
    pub(in crate::medium) fn bind(&mut self, id: uuid::Uuid, is_formatted: bool) -> Result<()> {
        self.manifest.volume.as_mut().expect("the settings name a volume").id = Some(id);
        self.manifest.unfinished = !is_formatted;
        self.write_manifest()
    }

    /// Records that the journal and the catalog exist. From now on their absence is damage.
    pub fn finish(&mut self) -> Result<()> {
        // The cookie is read again, as the medium may have listed a feature since the claim.
        self.manifest = Cookie::update(&self.store, |cookie| cookie.unfinished = false)?;
        self.stored = Some(self.manifest.clone());
        Ok(())
    }

    fn write_manifest(&mut self) -> Result<()> {
        if self.stored.as_ref() != Some(&self.manifest) {
            self.manifest.write(&self.store)?;
            self.stored = Some(self.manifest.clone());
        }
        Ok(())
    }

    /// Creates a directory, durably, that only its owner can enter: it will hold every user's logs.
    pub fn create_private(dir: &Path) -> Result<()> {
        let missing: Vec<&Path> = dir.ancestors().take_while(|dir| !dir.exists()).collect();
        for new in missing.into_iter().rev() {
            let mode = if new == dir { 0o700 } else { 0o755 };
            DirBuilder::new().mode(mode).create(new).during(Action::Create, new)?;
            let parent = File::open(new.parent().unwrap_or(new));
            parent.and_then(|parent| parent.sync_all()).during(Action::Create, new)?;
        }
        Ok(())
    }
}
