//! `bookiefs adopt --undo`

use anyhow::{Context, Result, bail, ensure};

use crate::adoption::{Adoption, Phase, Undone, check_room_to_undo};
use crate::cli::{unmount, warn};
use crate::daemon::mounts::{self, Mount};
use crate::text;

pub fn run(mut adoption: Adoption, dry_run: bool) -> Result<()> {
    let [directory, store] = [&adoption.directory, &adoption.store].map(|path| text::path(path));
    let mount = mounts::at(&adoption.directory)?;
    let holders = mount.as_ref().map(Mount::holders).unwrap_or_default();
    if adoption.phase == Phase::Copying {
        ensure!(
            mount.is_none(),
            "a mount is verifying the copy of {directory}; run this once it has done so"
        );
        println!("{directory} still has its files, so only the copy in {store} goes.");
    } else if mount.is_some() {
        let room = check_room_to_undo(&adoption.directory)?;
        println!(
            "{directory} gets its files back, which take {} uncompressed. Then {store} goes.",
            text::size(room.needed)
        );
        if !room.is_checked {
            println!(
                "The mount hides the disk that they go to, so its room is checked only after the unmount."
            );
        }
    }
    if !holders.is_empty() {
        super::report_holders(
            &adoption,
            &holders,
            "The next boot gives it back, with all that they write until then.",
        )?;
    }
    if dry_run {
        println!("This was a dry run, and nothing has changed.");
        return Ok(());
    }
    // Once it has begun, a boot must finish it: the store may no longer be mounted.
    if let Some(units) = adoption.units()
        && mount.is_some()
    {
        units.install_undo()?;
    }
    if !holders.is_empty() {
        println!("`{}` calls that off.", adoption.command());
        return Ok(());
    }
    if let Some(mount) = &mount {
        println!(
            "It is empty until that is done, so a program that starts now may find no directory for its log."
        );
        unmount::unmount_and_wait(mount)?;
    }
    let outcome = adoption.undo(&warn);
    if outcome.is_err() && adoption.phase == Phase::Adopted && mount.is_some() {
        adoption.units().map_or(Ok(()), |units| units.call_off_undo())?;
        super::mount(&adoption)?;
    }
    match outcome.with_context(|| format!("nothing is lost, but {directory} is not given back yet"))? {
        Undone::Whole => {}
        Undone::StoreKept => bail!(
            "{directory} is a plain directory again, but for the above. So {store} is kept, as a store like any \
             other: mount or export it elsewhere to compare, then delete it"
        ),
    }
    println!("{directory} is a plain directory again.");
    if adoption.directory.join(".bookie/retired").exists() {
        println!("Its retired ledgers are in {directory}/.bookie/retired.");
    }
    Ok(())
}
