//! What a write at an offset means in a file that only grows.

use std::ops::RangeInclusive;

use crate::config::OnOverwrite;

/// The old sizes that the kernel may still give for a file's end. It learns of a write only after
/// bookiefs has made it, and of one that went elsewhere than it thinks, later still.
#[derive(Clone, Debug)]
pub struct StaleSizes {
    pub range: RangeInclusive<u64>,
    /// Where the kernel believes that the last write ended.
    believed_end: u64,
}

impl StaleSizes {
    /// After a write of `len` bytes that the kernel sent with `offset`, and that went to `start`.
    ///
    /// The kernel may show the size from before this write, which is `start` or what it believed after the last.
    /// If the write went elsewhere than it thinks, it may show where it believes that this one or a later one ended, too.
    pub fn after_write(
        before: Option<&StaleSizes>,
        offset: u64,
        start: u64,
        len: u64,
        was_emptied: bool,
    ) -> StaleSizes {
        let believed_end = offset.saturating_add(len);
        let least = before.map_or(start, |before| before.believed_end).min(believed_end).min(start);
        let most = if offset == start { start } else { (start + len).max(believed_end) };
        // A write at 0 is far more often meant to replace the file, unless a retirement has emptied that.
        let least = if was_emptied { least } else { least.max(1) };
        StaleSizes { range: least..=most, believed_end }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub offset: u64,
    pub size: u64,
    /// The size when the handle was opened, and then the offset plus the length of its last write.
    pub next: u64,
    /// This is the first write of its handle, and [`StaleSizes`] had the offset when that was opened,
    /// or the file has been emptied since.
    pub kernel_may_have_shown_offset: bool,
    pub offset_in_gap: bool,
    pub opened_before_retirement: bool,
    pub on_overwrite: OnOverwrite,
}

/// The zeros to put before the write, which then goes at the end. `None` if it would overwrite.
pub fn gap_before(write: Situation) -> Option<u64> {
    let Situation { offset, size, next, .. } = write;
    // The writer is only carrying on: someone else moved the end. Skipping ahead is the same, unless
    // it lands in a gap, where the writer means to fill in what it left out.
    let skips_ahead = next < offset && offset < size && !write.offset_in_gap;
    if offset == next || skips_ahead || write.kernel_may_have_shown_offset {
        return Some(0);
    }
    if offset < size {
        return (write.on_overwrite == OnOverwrite::Append).then_some(0);
    }
    // An offset from before a retirement is one in the old ledger, and says nothing of this one.
    if write.opened_before_retirement { Some(0) } else { Some(offset - size) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_may_show_the_size_from_before_a_write_and_where_it_believes_that_one_ended() {
        let in_place = StaleSizes::after_write(None, 100, 100, 10, false);
        assert_eq!(in_place.range, 100..=100);
        assert_eq!(StaleSizes::after_write(Some(&in_place), 100, 110, 5, false).range, 105..=115);
        assert!(StaleSizes::after_write(None, 0, 0, 10, false).range.is_empty());
        assert_eq!(StaleSizes::after_write(Some(&in_place), 110, 0, 10, true).range, 0..=120);
    }

    #[test]
    fn only_a_write_that_would_change_stored_bytes_is_refused() {
        let at = |offset, next, size| Situation {
            offset,
            next,
            size,
            kernel_may_have_shown_offset: false,
            offset_in_gap: false,
            opened_before_retirement: false,
            on_overwrite: OnOverwrite::Refuse,
        };
        for (case, write, expected) in [
            ("at the end", at(10, 0, 10), Some(0)),
            ("overtaken by another writer", at(4, 4, 10), Some(0)),
            ("sought the end, then was overtaken", at(7, 4, 10), Some(0)),
            (
                "at an end that was out of date",
                Situation { kernel_may_have_shown_offset: true, ..at(7, 10, 10) },
                Some(0),
            ),
            ("filling a gap", Situation { offset_in_gap: true, ..at(7, 4, 10) }, None),
            ("past the end", at(15, 10, 10), Some(5)),
            ("carrying on after a retirement", at(15, 15, 0), Some(0)),
            (
                "past the end after a retirement",
                Situation { opened_before_retirement: true, ..at(15, 9, 0) },
                Some(0),
            ),
            ("over the start", at(0, 10, 10), None),
            (
                "over the start, with on-overwrite=append",
                Situation { on_overwrite: OnOverwrite::Append, ..at(0, 10, 10) },
                Some(0),
            ),
        ] {
            assert_eq!(gap_before(write), expected, "{case}");
        }
    }
}
