//! What cannot be adopted. All of it is refused before anything is changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};

use super::originals::path_of;
use super::{Adoption, Originals};
use crate::config::Sources;
use crate::fs::check_xattrs;
use crate::medium::Layout;
use crate::{mount_table, text};

const SELINUX_MODE: &str = "/sys/fs/selinux/enforce";
/// These are not there before the first writer starts, or are empty by then.
const NOT_AT_BOOT: [&str; 9] = ["nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "fuse", "tmpfs", "ramfs"];

impl Adoption {
    /// Checks the places, before the directory is read.
    pub fn check_places(&self) -> Result<()> {
        let directory = text::path(&self.directory);
        ensure!(
            self.directory.is_dir(),
            "{directory} is not a directory; for a new one, use `bookiefs mount`"
        );
        for path in [&self.directory, &self.store] {
            let is_text = path.to_str().is_some_and(|path| !path.contains(char::is_control));
            ensure!(is_text, "{} must be UTF-8 with no control characters; rename it", text::path(path));
        }
        let mut mountpoints = mount_table::own()?.into_iter().map(|mount| mount.mountpoint);
        if let Some(inner) =
            mountpoints.find(|inner| inner.starts_with(&self.directory) && *inner != self.directory)
        {
            bail!(
                "{directory} has another mount in it, on {}, which adopting it would hide; unmount that and take it \
                 out of fstab, or adopt the directories beside it one by one",
                text::path(&inner)
            );
        }
        if let Ok(store) = self.store.metadata() {
            ensure!(
                store.uid() == nix::unistd::geteuid().as_raw() && store.mode() & 0o022 == 0,
                "other users can write in {}, and could change what its record tells root to do; chown \
                 it and `chmod go-w` it",
                text::path(&self.store)
            );
        }
        ensure!(!Layout::is_store_dir(&self.directory), "{directory} is a store; mount it instead");
        Ok(())
    }

    pub fn check_settings(&self, sources: &Sources) -> Result<()> {
        let settings = sources.settings()?;
        ensure!(
            !settings.read_only,
            "a store that is mounted `ro` can take nothing in; leave that option out"
        );
        ensure!(
            settings.cluster.is_none(),
            "a volume needs the network, which a boot's first writers cannot wait for; mount it elsewhere, and copy \
             the files in with `cp -a`"
        );
        let is_enforcing = std::fs::read_to_string(SELINUX_MODE).is_ok_and(|mode| mode.trim() == "1");
        ensure!(
            !is_enforcing || sources.generic.contexts.iter().any(|option| option.starts_with("context=")),
            "SELinux is enforcing, and would label the mount fusefs_t, to which confined services may not write; \
             give it one label, such as -o context=system_u:object_r:var_log_t:s0"
        );
        ensure!(!self.options.contains(char::is_control), "-o has a control character; take it out");

        let mut needed: Vec<_> =
            Layout::inspect(&self.store, &settings)?.dirs().map(|(_, dir)| dir).collect();
        needed.insert(0, self.store.clone());
        if self.name.is_some() {
            needed.extend([self.config_path(), std::env::current_exe()?]);
        }
        let directory = text::path(&self.directory);
        for path in &needed {
            ensure!(
                !path.starts_with(&self.directory) && !self.directory.starts_with(path),
                "{} and {directory} lie one inside the other, and the mount needs both; choose another place, as with --store",
                text::path(path)
            );
        }
        if self.name.is_some() {
            needed.iter().try_for_each(|path| check_is_there_at_boot(path))?;
        }
        Ok(())
    }
}

fn check_is_there_at_boot(path: &Path) -> Result<()> {
    let fs_type = mount_table::holding(path)?.fs_type;
    ensure!(
        !NOT_AT_BOOT.contains(&fs_type.split('.').next().unwrap_or_default()),
        "{} is on {}, so it is not there early in a boot; keep it on a local disk, or use --no-boot",
        text::path(path),
        text::escape(fs_type.as_bytes())
    );
    Ok(())
}

impl Originals {
    /// Fails unless each can be copied as it is, and then deleted.
    pub fn check(&self) -> Result<()> {
        for (path, file) in &self.files {
            let shown = self.show(path);
            ensure!(
                !file.is_locked,
                "{shown} is immutable or append-only, so it could not be deleted; lift that with `chattr -ia`, and \
                 protect it with min-age instead"
            );
            check_xattrs(&file.xattrs).with_context(|| {
                format!("{shown} has extended attributes that cannot be kept (see `getfattr -m -`)")
            })?;
            let needed = match file.body {
                None => Access::READ_OK,
                Some(_) if file.is_dir() => Access::WRITE_OK,
                Some(_) => continue,
            };
            if let Ok(inode) = self.reach(path) {
                access(path_of(&inode), needed).map_err(std::io::Error::from).with_context(|| {
                    format!("{shown} could not be moved; run this as root, on a filesystem that is writable")
                })?;
            }
        }
        Ok(())
    }
}
