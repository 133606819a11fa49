//! Faults and crashes, and what the store may hold after them.

use super::view::View;
use super::world::{self, Milestone, World, new_table};
use super::{READ_WRITE, Verdict};
use crate::fs::{Call, Error, Fs, Write};
use crate::ids::Ino;
use crate::medium::sim::{Disk, Fault};
use crate::text::KIB;

#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    /// The handles survive, and so must everything that returned.
    Worker,
    /// A new mount on the same boot.
    Daemon,
    Power,
}

impl World {
    /// Has one of the next so many operations on the disk fail.
    pub fn arm_fault(&mut self, within: u32) {
        let faults = [Fault::Death, Fault::Death, Fault::DeathAtNames, Fault::Io, Fault::NoSpace];
        let fault = self.rng.choice(faults).unwrap();
        self.sim.disk().next_fault = Some((self.rng.u32(..within), fault));
    }

    /// The checkpoint leaves out the blocks of a file whose deletion it does not record.
    pub fn delete_during_a_failing_checkpoint(&mut self) -> Verdict {
        let is_deletable = |ino: &Ino| self.oracle.nodes[ino].content.size > 0 && !self.is_open(*ino);
        let Some((&name, _)) = self.oracle.names.iter().find(|(_, ino)| is_deletable(ino)) else {
            return Ok(());
        };
        self.fs.bookie.checkpointer.begin_checkpoint();
        self.remove(name)?;
        self.sim.disk().next_fault = Some((self.rng.u32(4..14), Fault::Death));
        let _ = self.fs.bookie.checkpointer.checkpoint();
        Ok(())
    }

    pub fn restart_if_needed(&mut self) -> Verdict {
        if self.sim.disk().dead {
            let kind = self.rng.choice([Crash::Worker, Crash::Daemon, Crash::Power, Crash::Power]).unwrap();
            return self.crash(kind);
        }
        match self.fs.bookie.monitor.failure() {
            Some(failure) if !self.sim.disk().struck => {
                Err(format!("the store failed with no fault: {failure}"))
            }
            Some(_) if self.rng.u32(..4) == 0 => self.crash(Crash::Daemon),
            _ => Ok(()),
        }
    }

    pub fn close_and_cut_power(&mut self) -> Verdict {
        if self.fs.bookie.close(self.rng.bool()).is_err() {
            return self.crash(Crash::Daemon);
        }
        self.forget_past();
        self.crash(Crash::Power)
    }

    pub fn crash(&mut self, kind: Crash) -> Verdict {
        let may_go_back = self.reopen_after(kind)?;
        let found = View::of_filesystem(&self.fs, &mut self.rng)?;
        let possible = if may_go_back { &self.undoable[..] } else { std::slice::from_ref(&self.oracle) };
        let Some(state) = possible.iter().rfind(|state| View::of_oracle(state) == found) else {
            let difference = found.unlike(&View::of_oracle(&self.oracle));
            return Err(format!("this never existed, or is older than the last sync: {difference}"));
        };
        self.oracle = state.clone();
        // What recovery shows must be durable from now on.
        self.forget_past();
        self.attestation = None;
        self.check_history()?;
        self.delete_orphans()
    }

    /// Recovery is struck by faults too, and is then tried again. Returns whether what was not synced may be lost.
    fn reopen_after(&mut self, mut kind: Crash) -> Verdict<bool> {
        let mut may_go_back = false;
        let mut table = self.fs.table.clone();
        loop {
            self.reach(Milestone::Crash);
            // After an I/O error a new worker only reads, which is tested on a real mount.
            if kind == Crash::Worker && self.sim.disk().io_failed {
                kind = Crash::Daemon;
            }
            may_go_back |= kind == Crash::Power || self.sim.disk().io_failed;
            match kind {
                Crash::Power => self.sim.disk().cut_power(),
                Crash::Worker | Crash::Daemon => self.sim.disk().restart(),
            }
            if kind != Crash::Worker {
                table = new_table();
                self.open.clear();
            }
            if self.rng.u32(..3) == 0 {
                self.arm_fault(60);
            }
            // A smaller cache than the journal holds makes replay leave entries in the journal.
            self.settings.write_cache = self.rng.choice([8, 96, 96]).unwrap() * KIB;
            let opened =
                world::open(&self.sim, &self.store, &self.settings, table.clone(), kind == Crash::Worker);
            self.sim.disk().next_fault = None;
            if !self.sim.disk().struck {
                self.fs = opened?;
                self.sim.disk().io_failed = false;
                return Ok(may_go_back);
            }
            if self.rng.bool() {
                kind = Crash::Power;
            }
        }
    }

    /// A power cut keeps a later record and loses an earlier one. The next run then writes a record
    /// that ends just where the survivor starts, which chance alone would hardly ever arrange.
    pub fn tempt_a_stale_record(&mut self, len: usize) -> Verdict {
        let name = len.to_string();
        let created = self.fs.create(&Call::default(), Ino::ROOT, name.as_bytes(), 0o644, READ_WRITE);
        let ino = created.map_err(|error| error.to_string())?.0.ino;
        self.fs.bookie.committer.sync().map_err(|error| error.to_string())?;
        let append_after = |restart: fn(&mut Disk), lens: &[usize]| {
            restart(&mut self.sim.disk());
            let fs = world::open(&self.sim, &self.store, &self.settings, new_table(), false)?;
            append_entries(&fs, ino, lens).map_err(|error| error.to_string())
        };
        append_after(Disk::restart, &[len, 9])?;
        let kept = append_after(Disk::cut_power, &[len])?;
        if append_after(Disk::restart, &[])? != kept + len as u64 {
            return Err("an entry that a power cut took has come back".into());
        }
        Ok(())
    }
}

/// Returns the size that the file had before.
fn append_entries(fs: &Fs, ino: Ino, lens: &[usize]) -> Result<u64, Error> {
    let call = Call::default();
    let size = fs.attr(&call, ino)?.size;
    let write = Write {
        handle: fs.open(&call, ino, READ_WRITE)?.handle,
        offset: 0,
        appends: true,
        drop_privileges: false,
    };
    for len in lens {
        fs.write(&call, write, &vec![1; *len])?;
    }
    Ok(size)
}
