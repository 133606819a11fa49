//! Which directories draw on one pool of free space. Their device numbers alone do not say.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, TMPFS_MAGIC, statfs};
use nix::sys::statvfs::statvfs;

/// Other programs write between two looks at one pool. Figures that differ by less than one part in
/// this many are taken for the same.
const TOLERANCE: u64 = 1024;

/// What a filesystem reveals of where its space comes from.
#[derive(Clone, Copy, PartialEq)]
enum Backing {
    /// A block device or a tmpfs, which has its space to itself.
    Own,
    /// Each subvolume has a device number. This is the part of the filesystem's id that they share.
    Btrfs(u32),
    /// An overlay, a ZFS dataset, a network or FUSE filesystem. It passes on the figures of another.
    Hidden,
}

#[derive(Clone, Copy)]
struct Filesystem {
    device: u64,
    backing: Backing,
    size: u64,
    available: u64,
}

impl Filesystem {
    /// A directory that has not been made is on the filesystem of its nearest ancestor.
    fn of(dir: &Path) -> Option<Filesystem> {
        let dir = dir.ancestors().find(|dir| dir.exists())?;
        let device = fs::metadata(dir).ok()?.dev();
        let kind = statfs(dir).ok()?.filesystem_type();
        let stats = statvfs(dir).ok()?;
        let backing = if kind == BTRFS_SUPER_MAGIC {
            // `btrfs_statfs` mixes the subvolume's number into the upper half.
            Backing::Btrfs(stats.filesystem_id() as u32)
        } else if kind == TMPFS_MAGIC || libc::major(device) != 0 {
            Backing::Own
        } else {
            Backing::Hidden
        };
        let bytes = |blocks: u64| blocks.saturating_mul(stats.fragment_size());
        Some(Filesystem {
            device,
            backing,
            size: bytes(stats.blocks()),
            available: bytes(stats.blocks_available()),
        })
    }

    /// Where the figures must decide, two that are equal by chance make `df` promise too little.
    fn shares_pool_with(&self, other: &Filesystem) -> bool {
        if self.device == other.device {
            return true;
        }
        match (self.backing, other.backing) {
            (Backing::Btrfs(id), Backing::Btrfs(other_id)) => id == other_id,
            (Backing::Hidden, _) | (_, Backing::Hidden) => self.has_free_space_of(other),
            _ => false,
        }
    }

    /// Sizes say little, as that of a ZFS dataset is its own bytes and the pool's free ones.
    fn has_free_space_of(&self, other: &Filesystem) -> bool {
        if self.available == 0 && other.available == 0 {
            return self.size == other.size;
        }
        self.available.abs_diff(other.available) <= self.available / TOLERANCE
    }
}

/// A number for each directory, which is equal for those that share their free space.
pub fn number_pools(dirs: &[&Path]) -> Vec<u64> {
    let filesystems: Vec<_> = dirs.iter().map(|dir| Filesystem::of(dir)).collect();
    number(&filesystems)
}

/// A directory that could not be examined is a pool of its own.
fn number(filesystems: &[Option<Filesystem>]) -> Vec<u64> {
    let mut pools: Vec<u64> = (0..filesystems.len() as u64).collect();
    for (position, this) in filesystems.iter().enumerate() {
        let Some(this) = this else { continue };
        let is_shared = |other: &Option<Filesystem>| other.is_some_and(|other| this.shares_pool_with(&other));
        if let Some(earlier) = filesystems[..position].iter().position(is_shared) {
            pools[position] = pools[earlier];
        }
    }
    pools
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::MIB;

    fn filesystem(device: u64, backing: Backing, size: u64, available: u64) -> Option<Filesystem> {
        Some(Filesystem { device, backing, size: size * MIB, available: available * MIB })
    }

    #[test]
    fn equal_figures_make_one_pool_only_where_the_backing_is_hidden() {
        let pair = |first, second| number(&[filesystem(1, first, 900, 500), filesystem(2, second, 900, 500)]);
        assert_eq!(pair(Backing::Own, Backing::Own), [0, 1]);
        assert_eq!(pair(Backing::Btrfs(7), Backing::Btrfs(8)), [0, 1]);
        assert_eq!(pair(Backing::Btrfs(7), Backing::Btrfs(7)), [0, 0]);
        assert_eq!(pair(Backing::Own, Backing::Hidden), [0, 0]);
    }

    #[test]
    fn datasets_of_different_sizes_are_one_pool_if_they_have_the_same_free_space() {
        let dataset = |device, size, available| filesystem(device, Backing::Hidden, size, available);
        let datasets = [dataset(1, 9000, 8000), None, dataset(2, 8500, 7999), dataset(3, 9000, 7000)];
        assert_eq!(number(&datasets), [0, 1, 0, 3]);
        assert_eq!(number(&[dataset(1, 90, 0), dataset(2, 50, 0), dataset(3, 90, 0)]), [0, 1, 0]);
    }
}
