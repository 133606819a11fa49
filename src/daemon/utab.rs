//! Lists a mount in util-linux's own table, `/run/mount/utab`, so that umount(8) runs our helper for it.
//!
//! Given an absolute path that is not listed there, umount(8) takes the type from statfs, which says only `fuse`. It
//! then looks for no `umount.fuse.bookiefs`, and returns while a volume is still being sent.

use std::process::{Command, Stdio};

use super::mounts::{self, Mount};

/// With these, mount(8) and umount(8) change only the table, and do not look at the mount.
const TABLE_ONLY: [&str; 3] = ["--fake", "--internal-only", "--no-canonicalize"];

/// The entry goes when this is dropped.
pub struct UtabEntry(Mount);

impl UtabEntry {
    /// Only root can write the table.
    pub fn add(mount: &Mount) -> Option<UtabEntry> {
        let mut command = Command::new("mount");
        // Only a mount with an option that the kernel does not keep is listed.
        command.args(TABLE_ONLY).args(["-t", "fuse.bookiefs", "-o", "x-bookiefs.volume", "--"]);
        succeeds(command.arg(&mount.store).arg(&mount.mountpoint)).then(|| UtabEntry(mount.clone()))
    }
}

impl Drop for UtabEntry {
    fn drop(&mut self) {
        // An entry goes by its mount point. After a lazy unmount that may be another mount's by now, whose entry must stay.
        if mounts::at(&self.0.mountpoint).is_ok_and(|there| there.is_some()) {
            return;
        }
        succeeds(Command::new("umount").args(TABLE_ONLY).arg("--").arg(&self.0.mountpoint));
    }
}

fn succeeds(command: &mut Command) -> bool {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}
