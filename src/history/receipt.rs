//! A receipt: one line that vouches for the history up to a point, and so for every digest in it.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Prefix;
use super::record::rfc3339;
use crate::ids::Time;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub store: Uuid,
    #[serde(with = "rfc3339")]
    pub time: Time,
    pub segment: u64,
    #[serde(flatten)]
    pub prefix: Prefix,
}

/// A receipt is looked for in so many bytes after a brace. That is ample for one that `jq` has indented.
const LONGEST: usize = 1024;

impl Receipt {
    /// Every receipt in `text`, which may be a log or a mail that has other things too.
    pub fn find_all(text: &str) -> Vec<Receipt> {
        let starting_at = |start: usize| {
            let rest = &text.as_bytes()[start..text.len().min(start + LONGEST)];
            serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()
        };
        text.match_indices('{').filter_map(|(start, _)| starting_at(start)).collect()
    }

    /// Where it ends in the history. Later receipts have higher ones.
    pub fn end(&self) -> (u64, u64) {
        (self.segment, self.prefix.length)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
