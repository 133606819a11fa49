//! Making a new store.

use crate::catalog::{Body, CatalogFile, Change, Inode};
use crate::config::{Settings, Sizes};
use crate::error::Result;
use crate::ids::{Ino, LogId, Seq, Time};
use crate::journal::Ring;
use crate::medium::{Kind, Medium, Reading, Role};

/// The sizes for these devices.
pub fn sizes(settings: &Settings, medium: &dyn Medium) -> Sizes {
    let readings = medium.readings();
    let smallest = |role| {
        let totals = readings.iter().filter(|reading| reading.role == role).map(Reading::total);
        totals.filter(|total| *total > 0).min().unwrap_or(u64::MAX)
    };
    let sizes = Sizes::resolve(settings, smallest(Role::Journal), smallest(Role::Ledger));
    if medium.can_preallocate() { sizes } else { Sizes { spare_logs: 0, ..sizes } }
}

/// Lays down an empty store, in place of whatever an interrupted attempt left.
pub fn create(medium: &dyn Medium, settings: &Settings, now: Time) -> Result<()> {
    for id in medium.list()? {
        medium.delete(id)?;
    }
    let sizes = sizes(settings, medium);
    let mut ring = Ring::empty(1);
    let mut mark = None;
    while let Some(segment) = ring.refill(medium, 1, &sizes)? {
        mark.get_or_insert(segment.start(Seq(1)));
    }
    let uid = nix::unistd::geteuid().as_raw();
    let gid = nix::unistd::getegid().as_raw();
    let directory = |ino, mode| Change::Inode(ino, Some(Inode::new(Body::Directory, mode, uid, gid, now)));
    let rows = [
        directory(Ino::ROOT, 0o755),
        directory(Ino::RETIRED, 0o700),
        Change::IdLimit(Ino::FIRST_FREE.0),
        Change::NextLog(LogId(1)),
        Change::Mark(mark.expect("a ring has segments")),
    ];
    CatalogFile::create(medium, Kind::Catalog.id(1), |emit| rows.iter().try_for_each(emit))?;
    medium.finish_formatting()
}
