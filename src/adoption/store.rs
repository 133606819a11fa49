//! A store that is filled with no mount. It starts no thread, since `bookiefs mount` has yet to fork.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::bookie::{self, Bookie, Effort, Options};
use crate::clock::Clock;
use crate::config::Settings;
use crate::fs::{self, Call, Error, Fs, Table};
use crate::ids::Time;
use crate::medium::{self, InPlaceDir, Intent, Layout};

/// A change may wait for a checkpoint, for each of its features, and for a checkpoint again.
const TRIES: u32 = 6;

pub(super) struct Store {
    pub fs: Fs,
}

impl Store {
    /// Makes it, if need be. The caller has STORE's lock.
    pub fn open(path: &Path, settings: &Settings) -> Result<Store> {
        let settings = settings.for_copying_in();
        let mut layout = Layout::inspect(path, &settings)?;
        let medium = medium::open(&mut layout, &settings, Intent::Mount)?;
        if layout.is_new() {
            bookie::create(&*medium, &settings, Time::now())?;
            layout.finish()?;
        }
        let bookie = Arc::new(Bookie::open(medium, Options { settings, ..Options::default() })?);
        let fs = Fs::new(bookie, Table::map(&Table::create()?)?, Clock::unwatched(), InPlaceDir::of(path)?);
        fs.prepare(Time::now())?;
        Ok(Store { fs })
    }

    /// Makes a change as root would have at the time `then`.
    pub fn change<T>(&self, then: Time, change: impl Fn(&Fs, &Call) -> fs::Result<T>) -> fs::Result<T> {
        let mut call = Call::internal(then);
        call.caller.pid = std::process::id();
        call.backdated_at = Some(Time::now());
        let bookie = &self.fs.bookie;
        for _ in 1..TRIES {
            match change(&self.fs, &call) {
                Err(Error::Wait) => bookie.catch_up_without_threads(),
                Err(Error::Refused(_)) => {
                    // What an earlier copy has replaced may still take room.
                    bookie.catch_up_without_threads();
                    self.fs.reclaim_in_place_files();
                    let _ = bookie.compactor.collect(Effort::Thorough);
                }
                outcome => return outcome,
            }
            bookie.monitor.measure();
        }
        change(&self.fs, &call)
    }

    /// All that it holds is durable on return.
    pub fn close(self) -> Result<()> {
        self.fs.reclaim_in_place_files();
        self.fs.close_in_place_files()?;
        Ok(self.fs.bookie.close(true)?)
    }
}
