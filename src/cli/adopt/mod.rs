//! `bookiefs adopt`

mod undo;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::adoption::{Adoption, Originals, Phase, Units, default_name, default_store, suitable_config};
use crate::config::{ConfigFile, Sources};
use crate::daemon::{mounts, resolve};
use crate::medium::{Layout, StoreLock};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs adopt /var/log --dry-run
  bookiefs adopt /var/log
  bookiefs adopt ~/logs --store ~/store --no-boot
  bookiefs adopt /var/log --undo

If it is killed, or runs out of room, nothing is lost: run it again.";

const AT_THE_NEXT_BOOT: &str = "The next boot finishes the move, before any of them starts, and keeps all that they \
    write until then. It reads the files once more, so it takes longer than usual.";

/// Move a directory's files into a new store, and mount that in its place, now and at each boot
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    dir: PathBuf,
    /// Where the ledgers are kept [default: /var/lib/bookiefs/var-log for /var/log]
    #[arg(long, value_name = "STORE")]
    store: Option<PathBuf>,
    /// Mount it now, and add nothing to the boot
    #[arg(long)]
    no_boot: bool,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Give back a plain directory with all that was written since, and remove the store and its config
    #[arg(long)]
    undo: bool,
    /// Options for each mount, such as SELinux's context=
    #[arg(short, value_name = "KEY=VALUE,...", conflicts_with = "undo")]
    options: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let directory = resolve(&args.dir)?;
    let mount = mounts::at(&directory)?;
    let store = match (&args.store, &mount) {
        (Some(store), _) => resolve(store)?,
        (None, Some(mount)) => mount.store.clone(),
        (None, None) => resolve(&default_store(&directory))?,
    };
    // This process must not be among those that use the directory.
    std::env::set_current_dir("/")?;
    ensure!(
        store.is_dir() || !store.exists(),
        "{} is not a directory; name a new one with --store",
        text::path(&store)
    );
    let recorded = Adoption::read(&store)?;
    if let Some(other) = recorded.as_ref().filter(|recorded| recorded.directory != directory) {
        bail!(
            "{} has adopted {}; if that directory was moved, move it back, and otherwise name another store",
            text::path(&store),
            text::path(&other.directory)
        );
    }
    if let Some(mount) = &mount {
        ensure!(
            recorded.is_some() && mount.store == store,
            "{} is a mount of {} already; `bookiefs export` makes plain files of a store",
            text::path(&directory),
            text::path(&mount.store)
        );
        if mount.is_dead() {
            ensure!(
                !args.dry_run,
                "a dead mount covers {}; run this without --dry-run",
                text::path(&directory)
            );
            mount.unmount(true).context("cannot clear the dead mount")?;
        }
    }
    if args.undo {
        let adoption = recorded.with_context(|| {
            let [store, directory] = [&store, &directory].map(|path| text::path(path));
            format!("{store} has not adopted {directory}; unless an undo has finished already, name its store with --store")
        })?;
        return undo::run(adoption, args.dry_run);
    }
    let adoption = match recorded {
        Some(recorded) => resumed(recorded, &args)?,
        None => new_adoption(directory, store, &args)?,
    };
    if adoption.name.is_some() && !args.dry_run {
        Units::check_systemd_runs()?;
    }
    match adoption.phase {
        Phase::Copying => adopt(&adoption, args.dry_run),
        Phase::Adopted => mount_again(&adoption, args.dry_run),
        Phase::Ending { .. } => {
            bail!("it is being given back; run `{} --undo` again first", adoption.command())
        }
    }
}

fn new_adoption(directory: PathBuf, store: PathBuf, args: &Args) -> Result<Adoption> {
    let name = (!args.no_boot).then(|| default_name(&directory));
    let adoption =
        Adoption { store, directory, name, options: args.options.join(","), phase: Phase::Copying };
    let store = text::path(&adoption.store);
    ensure!(
        !Layout::is_store_dir(&adoption.store),
        "{store} is a store already; name a new directory with --store"
    );
    let unit = adoption.units().map(|units| units.mount_unit_path());
    for path in unit.into_iter().chain([adoption.config_path()]) {
        ensure!(
            !path.exists(),
            "{} exists, and is not of {store}; if the adoption has begun with another --store, name that, and \
             otherwise move the file away",
            text::path(&path)
        );
    }
    Ok(adoption)
}

fn resumed(mut adoption: Adoption, args: &Args) -> Result<Adoption> {
    ensure!(
        adoption.name.is_none() == args.no_boot,
        "this adoption goes on with `{}`; to change whether it is mounted at boot, --undo it first",
        adoption.command()
    );
    if !args.options.is_empty() {
        adoption.options = args.options.join(",");
    }
    Ok(adoption)
}

fn adopt(adoption: &Adoption, dry_run: bool) -> Result<()> {
    adoption.check_places()?;
    let mut originals = Originals::scan(&adoption.directory)?;
    ensure!(
        !adoption.store.exists() || StoreLock::try_take(&adoption.store)?.is_some(),
        "another bookiefs is at work on {}; wait until it has done",
        text::path(&adoption.store)
    );
    let config_path = adoption.config_path();
    // The operator may have edited it since an earlier run.
    let new_config = (!config_path.exists()).then(|| suitable_config(&originals));
    let is_first_run = new_config.is_some();
    let sources = adoption.sources(Some(match &new_config {
        Some(text) => ConfigFile::from_bytes(config_path, text.as_bytes())?,
        None => ConfigFile::read(&config_path)?,
    }))?;
    adoption.check_settings(&sources)?;
    originals.check()?;
    print_plan(adoption, &originals);
    if dry_run {
        return print_files(adoption, &originals, &sources, new_config);
    }
    let holders = originals.holders()?;
    if adoption.name.is_none() && !holders.is_empty() {
        return report_holders(adoption, &holders, AT_THE_NEXT_BOOT);
    }

    Layout::create_private(&adoption.store)?;
    let lock = StoreLock::take(&adoption.store)?;
    if Adoption::read(&adoption.store)?.is_some() {
        adoption.check_is_current()?;
    }
    adoption.save()?;
    if let Some(text) = new_config {
        adoption.write_config(&text)?;
    }
    originals.free_reserved_name()?;
    let copied = originals.copy_once(&adoption.store, &sources.settings()?);
    drop((lock, originals));
    if let Err(error) = copied {
        // A part of a copy is of no use, and may have brought the disk to its threshold.
        if is_first_run {
            adoption.clone().undo(&super::warn)?;
        }
        bail!(
            "{error:#}\n{} stays as it was. Make room for all of it, or name another disk with --store; then run this again",
            text::path(&adoption.directory)
        );
    }
    if let Some(units) = adoption.units() {
        units.install_mount(&sources)?;
    }
    let holders = Originals::scan(&adoption.directory)?.holders()?;
    if !holders.is_empty() {
        return report_holders(adoption, &holders, AT_THE_NEXT_BOOT);
    }
    println!("Verifying the copy. Programs that open a file there wait until that is done.");
    mount(adoption)
}

/// Fails unless a boot will get them out of the way.
fn report_holders(adoption: &Adoption, holders: &[String], what_a_boot_does: &str) -> Result<()> {
    let in_use = format!("{} is in use by {}", text::path(&adoption.directory), holders.join(", "));
    ensure!(
        adoption.name.is_some(),
        "{in_use}; stop them, or have a shell change directory, then run this again"
    );
    println!("{in_use}.\n{what_a_boot_does}");
    Ok(())
}

fn print_plan(adoption: &Adoption, originals: &Originals) {
    let (files, bytes) = originals.totals();
    println!("directory  {}", text::path(&adoption.directory));
    println!("files      {files}, with {}", text::size(bytes));
    println!("store      {}", text::path(&adoption.store));
    println!("config     {}", text::path(&adoption.config_path()));
    if let Some(units) = adoption.units() {
        println!("at boot    {}", text::path(&units.mount_unit_path()));
    }
    if files == 0 {
        super::warn(
            "the directory is empty; if it was adopted before, --undo this, and see that its store is there",
        );
    }
    if originals.has_reserved_name() {
        println!("Its .bookie becomes .bookie.old, since that name is the mount's own.");
    }
    for path in originals.linked_from_outside() {
        super::warn(format!(
            "{path} has another name outside, which will go on showing the file as it is now"
        ));
    }
}

fn print_files(
    adoption: &Adoption,
    originals: &Originals,
    sources: &Sources,
    config: Option<String>,
) -> Result<()> {
    let print = |path: &Path, content: &str| println!("\n==> {} <==\n{content}", text::path(path));
    if let Some(config) = config {
        print(&adoption.config_path(), &config);
    }
    if let Some(units) = adoption.units() {
        print(&units.mount_unit_path(), &units.mount_unit(sources)?);
    }
    match &originals.holders()?[..] {
        [] => println!("Nothing uses it, so it would be mounted at once."),
        holders => report_holders(adoption, holders, AT_THE_NEXT_BOOT)?,
    }
    println!("This was a dry run, and nothing has changed.");
    Ok(())
}

fn mount_again(adoption: &Adoption, dry_run: bool) -> Result<()> {
    let is_mounted = mounts::at(&adoption.directory)?.is_some();
    if is_mounted || dry_run {
        println!(
            "{} has adopted {} already. Any -o counts from its next mount.",
            text::path(&adoption.store),
            text::path(&adoption.directory)
        );
    }
    if dry_run {
        return Ok(());
    }
    let config = ConfigFile::read(&adoption.config_path());
    let sources =
        adoption.sources(Some(config.context("its config is needed; restore it, or make an empty one")?))?;
    adoption.check_settings(&sources)?;
    if let Some(units) = adoption.units() {
        units.install_mount(&sources)?;
    }
    adoption.check_is_current()?;
    adoption.save()?;
    if is_mounted { Ok(()) } else { mount(adoption) }
}

/// The mount finishes the move.
fn mount(adoption: &Adoption) -> Result<()> {
    let directory = text::path(&adoption.directory);
    match adoption.units() {
        Some(units) => units.start_mount()?,
        None => {
            let status = Command::new(std::env::current_exe()?).args(adoption.mount_arguments()).status()?;
            ensure!(status.success(), "{directory} is not mounted, and nothing is lost");
        }
    }
    println!(
        "{directory} is on bookiefs now. `bookiefs status {}` shows how it is.",
        text::shell_word(&directory)
    );
    if adoption.name.is_none() {
        println!("After an unmount or a boot, `{}` mounts it again.", adoption.command());
    }
    Ok(())
}
