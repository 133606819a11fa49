//! The systemd units that mount an adopted directory at boot, and give it back at boot.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Adoption, write_durably};
use crate::config::Sources;
use crate::medium::Layout;
use crate::text;

const UNIT_DIR: &str = "/etc/systemd/system";
/// A unit's name can have 255 bytes.
const MAX_NAME: usize = 200;
/// These write to /var/log before `local-fs.target` is reached, or need not wait for it.
const EARLY_WRITERS: &str = "systemd-journal-flush.service systemd-tmpfiles-setup.service \
    systemd-update-utmp.service plymouth-read-write.service";

/// `var-log` for /var/log.
pub fn default_name(directory: &Path) -> String {
    let path = directory.to_string_lossy();
    let words = path.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(MAX_NAME);
    name
}

pub fn default_store(directory: &Path) -> PathBuf {
    Path::new("/var/lib/bookiefs").join(default_name(directory))
}

pub struct Units<'a> {
    adoption: &'a Adoption,
    pub mount: String,
    undo: String,
}

impl Adoption {
    /// Absent under `--no-boot`.
    pub fn units(&self) -> Option<Units<'_>> {
        let name = self.name.as_ref()?;
        Some(Units {
            adoption: self,
            mount: format!("bookiefs-{name}.service"),
            undo: format!("bookiefs-{name}-undo.service"),
        })
    }
}

impl Units<'_> {
    pub fn check_systemd_runs() -> Result<()> {
        ensure!(
            Path::new("/run/systemd/system").is_dir(),
            "systemd does not run here, so nothing could mount it at boot; use --no-boot, and mount it from your own init"
        );
        ensure!(
            nix::unistd::geteuid().is_root(),
            "only root can add a mount to the boot; use sudo, or --no-boot"
        );
        Ok(())
    }

    pub fn mount_unit_path(&self) -> PathBuf {
        Path::new(UNIT_DIR).join(&self.mount)
    }

    pub fn mount_unit(&self, sources: &Sources) -> Result<String> {
        let Adoption { directory, store, .. } = self.adoption;
        let mut needed =
            Layout::inspect(store, &sources.settings()?)?.dirs().map(|(_, dir)| dir).collect::<Vec<_>>();
        needed.retain(|dir| !dir.starts_with(store));
        needed.push(self.adoption.config_path());
        let mut stop = String::new();
        if Path::new("/var/log/journal").starts_with(directory) {
            stop += "# journald outlasts this unit, so it is told to go on in /run.\n";
            stop += "ExecStop=-journalctl --relinquish-var\n";
        }
        Ok(format!(
            "{}Conflicts=umount.target
Before=umount.target
# Every writer would lose its log. `bookiefs restart` replaces the worker with no unmount.
RefuseManualStop=yes

[Service]
Type=notify
ExecStart={} --foreground
{stop}# The worker carries on if the supervisor dies, and the supervisor replaces a worker that dies.
ExitType=cgroup
OOMPolicy=continue
OOMScoreAdjust=-250
Restart=on-abnormal
# The first start reads all that it adopts.
TimeoutStartSec=infinity
TimeoutStopSec=150

[Install]
WantedBy=local-fs.target
",
            self.header("bookiefs on", &needed)?,
            command_line(&self.adoption.mount_arguments())?,
        ))
    }

    fn undo_unit(&self) -> Result<String> {
        let Adoption { directory, store, .. } = self.adoption;
        let arguments =
            ["adopt", "--undo", &directory.to_string_lossy(), "--store", &store.to_string_lossy()];
        Ok(format!(
            "{}Before={}

[Service]
Type=oneshot
ExecStart={}

[Install]
WantedBy=local-fs.target
",
            self.header("Undoing the adoption of", &[self.adoption.config_path()])?,
            self.mount,
            command_line(&arguments.map(String::from))?,
        ))
    }

    /// What makes a unit start once the disks that it needs are writable, and before any writer.
    fn header(&self, description: &str, also_needed: &[PathBuf]) -> Result<String> {
        let Adoption { directory, store, .. } = self.adoption;
        let binary = std::env::current_exe()?;
        let needed = [directory, store, &binary].into_iter().chain(also_needed);
        let needed: Vec<_> = needed.map(|path| word(&path.to_string_lossy())).collect();
        Ok(format!(
            "# Written by `bookiefs adopt`, and removed by `bookiefs adopt --undo`. Change it with `systemctl edit`.

[Unit]
Description={description} {}
Documentation=man:bookiefs-adopt(1)
ConditionPathExists={}
DefaultDependencies=no
RequiresMountsFor={}
After=systemd-remount-fs.service systemd-tmpfiles-setup-dev.service
Before=local-fs.target {EARLY_WRITERS}
",
            text::path(directory).replace('%', "%%"),
            self.adoption.record_path().to_string_lossy().replace('%', "%%"),
            needed.join(" "),
        ))
    }

    /// It also calls off an undo that was left for the next boot.
    pub fn install_mount(&self, sources: &Sources) -> Result<()> {
        uninstall(&self.undo)?;
        install(&self.mount, &self.mount_unit(sources)?)
    }

    /// For when the store's directories have changed.
    pub fn update_mount(&self) -> Result<()> {
        install(&self.mount, &self.mount_unit(&self.adoption.sources(None)?)?)
    }

    pub fn install_undo(&self) -> Result<()> {
        install(&self.undo, &self.undo_unit()?)
    }

    pub fn call_off_undo(&self) -> Result<()> {
        uninstall(&self.undo)
    }

    pub(super) fn uninstall(&self) -> Result<()> {
        uninstall(&self.mount)?;
        uninstall(&self.undo)
    }

    /// Returns once the mount serves.
    pub fn start_mount(&self) -> Result<()> {
        systemctl(&["daemon-reload"])?;
        systemctl(&["start", &self.mount]).with_context(|| format!("`journalctl -u {}` says why", self.mount))
    }
}

fn link_of(unit: &str) -> PathBuf {
    Path::new(UNIT_DIR).join("local-fs.target.wants").join(unit)
}

/// It is durable on return: the originals may go next.
fn install(unit: &str, content: &str) -> Result<()> {
    write_durably(&Path::new(UNIT_DIR).join(unit), content)?;
    systemctl(&["enable", "--quiet", unit])?;
    Ok(nix::unistd::syncfs(File::open(UNIT_DIR)?)?)
}

/// It asks nothing of systemd, which may be in the middle of a boot that waits for this very unit.
fn uninstall(unit: &str) -> Result<()> {
    super::remove(&link_of(unit))?;
    super::remove(&Path::new(UNIT_DIR).join(unit))
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let status = Command::new("systemctl").args(arguments).status().context("cannot run systemctl")?;
    ensure!(status.success(), "`systemctl {}` has failed", arguments.join(" "));
    Ok(())
}

fn command_line(arguments: &[String]) -> Result<String> {
    let binary = word(&std::env::current_exe()?.to_string_lossy());
    let arguments = arguments.iter().map(|argument| word(argument).replace('$', "$$"));
    Ok([binary].into_iter().chain(arguments).collect::<Vec<_>>().join(" "))
}

/// One word of a unit's setting. `text` has no control characters.
fn word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+=,:".contains(c)) {
        return text.into();
    }
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
