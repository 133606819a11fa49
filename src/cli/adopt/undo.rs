//! `bookiefs adopt --undo`

use anyhow::{Result, ensure};

use crate::adoption::{Adoption, Phase, check_room_to_undo};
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
        let needed = text::size(check_room_to_undo(&adoption.directory)?);
        println!("{directory} gets its files back, which take {needed} uncompressed. Then {store} goes.");
    }
    if !holders.is_empty() {
        let in_use = format!("{directory} is in use by {}", holders.join(", "));
        ensure!(adoption.name.is_some(), "{in_use}; stop them, or leave it, and run this again");
        println!("{in_use}.\nThe next boot gives it back, with all that they write until then.");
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
        unmount::unmount_and_wait(mount)?;
    }
    match adoption.undo() {
        Ok(notes) => notes.into_iter().for_each(warn),
        Err(error) => {
            if adoption.phase == Phase::Adopted && mount.is_some() {
                adoption.units().map_or(Ok(()), |units| units.call_off_undo())?;
                super::mount(&adoption)?;
            }
            return Err(error.context(format!("nothing is lost, but {directory} is not given back yet")));
        }
    }
    println!("{directory} is a plain directory again.");
    if adoption.directory.join(".bookie/retired").exists() {
        println!("Its retired ledgers are in {directory}/.bookie/retired.");
    }
    Ok(())
}
