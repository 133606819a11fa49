//! Checks the filters. They are a cache, so what is wrong with them is no finding, and they are not exported.

use super::Survey;
use crate::entry_log::Row;
use crate::filter::{FilterDir, Slot};
use crate::ids::LogId;

impl Survey {
    pub(super) fn check_filters(&mut self, log: LogId, rows: &[Row]) {
        let Some(file) = self.store.index_dir().and_then(|dir| FilterDir::within(&dir).open(log).ok()) else {
            return;
        };
        let mut damaged = 0;
        file.read(rows, |_, slot| damaged += u32::from(matches!(slot, Slot::Damaged)));
        if damaged > 0 {
            self.notes.push(format!(
                "{damaged} filters of entry log {log} are damaged; the next search or `bookiefs gc` has them made again"
            ));
        }
    }
}
