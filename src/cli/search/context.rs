//! Decides which lines around the selected ones are shown, for `-A`, `-B` and `-C`.

use std::collections::VecDeque;

use super::{Line, Query};

#[derive(Default)]
pub struct Context {
    /// The lines since the last one that was shown, as far as a selected line would bring them along.
    before: VecDeque<Line>,
    /// How many more lines are shown whatever they are.
    after_left: usize,
    /// Where the last line ended. The lines that a scan leaves out are too far from any selected one.
    end: u64,
}

impl Context {
    pub fn owes_lines(&self) -> bool {
        self.after_left > 0
    }

    /// Takes a source's next line, and returns those that are to be shown now.
    pub fn pass(&mut self, line: Line, query: &Query) -> impl Iterator<Item = Line> {
        if line.bytes.start != self.end {
            self.before.clear();
            self.after_left = 0;
        }
        self.end = line.bytes.end;
        let is_shown = line.is_selected || self.after_left > 0;
        self.after_left = if line.is_selected { query.after } else { self.after_left.saturating_sub(1) };
        self.before.push_back(line);
        if !is_shown && self.before.len() > query.before {
            self.before.pop_front();
        }
        let shown = if is_shown { self.before.len() } else { 0 };
        self.before.drain(..shown)
    }
}
