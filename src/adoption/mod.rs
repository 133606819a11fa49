//! Moving what a plain directory holds into a store, and back out.
//!
//! A record in STORE says, at every instant, which of the two has the files: see [`Phase`].
//!
//! `bookiefs adopt` makes a first copy while programs may still be writing. The *mount* finishes the move,
//! between covering the directory and serving. No program can open an original by then, and those that try
//! wait for the mount. At boot that is a plain `bookiefs mount`, so there is one way to finish, not two.

mod boot;
mod config;
mod content;
mod finish;
mod holders;
mod merge;
mod originals;
mod record;
mod refusals;
mod store;
mod transfer;
mod undo;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::boot::{Units, default_name, default_store};
pub use self::config::suitable_config;
pub use self::finish::Finish;
pub use self::originals::Originals;
pub use self::record::{Adoption, Phase};
pub use self::undo::{Undone, check_room_to_undo};
use crate::text;

/// A crash leaves the old file or the new one, and the new one is durable on return.
fn write_durably(path: &Path, content: &str) -> Result<()> {
    let write = || {
        let dir = path.parent().unwrap_or(path);
        std::fs::create_dir_all(dir)?;
        let draft = path.with_added_extension("new");
        File::create(&draft)?.write_all(content.as_bytes())?;
        File::open(&draft)?.sync_all()?;
        std::fs::rename(&draft, path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", text::path(path)))
}

/// Removes a file or a whole tree, if it is there.
fn remove(path: &Path) -> Result<()> {
    let outcome = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    };
    outcome.with_context(|| format!("cannot remove {}", text::path(path)))
}
