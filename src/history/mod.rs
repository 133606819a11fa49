//! The history as bytes: its records, its receipts, and what an auditor can conclude from them.
//!
//! Nothing here touches a store. `fs/history/` writes the history, and `docs/history.md` is its manual.

mod chain;
mod packing;
mod receipt;
mod record;
mod register;
mod tracked;

pub use chain::{Chain, ReceiptStatus};
pub use packing::{pack, pack_loosely, unpack};
pub use receipt::Receipt;
pub use record::{Author, Event, File, Importance, Prefix, Record, RecordedPath, Stop, Uncovered, bounded};
pub use register::{Register, Unrecorded};
pub use tracked::{Content, NumberedRecord, Tracked};

/// Where a mount and an export have it.
pub const PATH: &str = ".bookie/history";
/// What stands for each byte that a repair has found lost, so that the rest can still be read line by line.
pub const LOST_BYTE: u8 = b'\n';
