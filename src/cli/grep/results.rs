//! What `grep` makes of the lines that a search selects.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;

use super::histogram::Histogram;
use crate::cli::search::{Console, Line, LinePrinter, Query, Sink, Source};
use crate::ids::Time;

pub enum Show {
    Lines(LinePrinter),
    Matches(LinePrinter),
    Counts { with_paths: bool },
    Paths,
    Histogram(Histogram),
    Nothing,
}

pub struct Results {
    pub show: Show,
    pub query: Arc<Query>,
    /// No more lines are selected for a path.
    pub most: Option<u64>,
    /// If there is one, the lines of all paths are counted, and limited, under this name.
    pub counted_together: Option<String>,
    /// The lines that have been selected, by [`Results::counted_as`].
    pub counts: BTreeMap<String, u64>,
}

impl Results {
    fn counted_as<'a>(&'a self, source: &'a Source) -> &'a str {
        self.counted_together.as_ref().unwrap_or(&source.name)
    }

    fn is_at_limit(&self, path: &str) -> bool {
        self.most.is_some_and(|most| self.counts.get(path).copied().unwrap_or(0) >= most)
    }

    fn print_counts(&self, sources: &[Arc<Source>], with_paths: bool, console: &mut Console) -> Result<()> {
        let mut counts: BTreeMap<_, _> = sources.iter().map(|source| (self.counted_as(source), 0)).collect();
        counts.extend(self.counts.iter().map(|(path, count)| (path.as_str(), *count)));
        for (path, count) in counts {
            if with_paths {
                write!(console.out(), "{path}:")?;
            }
            writeln!(console.out(), "{count}")?;
        }
        Ok(())
    }
}

impl Sink for Results {
    fn take(&mut self, source: &Arc<Source>, line: Line, console: &mut Console) -> Result<()> {
        if line.is_selected {
            let path = self.counted_together.as_ref().unwrap_or(&source.name);
            if let Some(count) = self.counts.get_mut(path) {
                *count += 1;
            } else {
                self.counts.insert(path.clone(), 1);
            }
        }
        let matches = self.query.matcher.iter().flat_map(|matcher| matcher.matches(line.without_newline()));
        match &mut self.show {
            Show::Lines(printer) => {
                let matches = if printer.has_color() { matches.collect() } else { Vec::new() };
                printer.print(console, source, &line, &matches)?;
            }
            Show::Matches(printer) => {
                for found in matches {
                    let part = Line { text: line.text[found].to_vec(), bytes: line.bytes.clone(), ..line };
                    printer.print(console, source, &part, std::slice::from_ref(&(0..part.text.len())))?;
                }
            }
            Show::Paths => writeln!(console.out(), "{}", source.name)?,
            Show::Histogram(histogram) => histogram.add(Time::from_millis(line.time)),
            Show::Counts { .. } | Show::Nothing => {}
        }
        Ok(())
    }

    fn caught_up(&mut self, sources: &[Arc<Source>], console: &mut Console) -> Result<()> {
        match &self.show {
            Show::Counts { with_paths } => self.print_counts(sources, *with_paths, console),
            Show::Histogram(histogram) => {
                let (_, columns) = console::Term::stdout().size();
                Ok(histogram.draw(console.out(), columns.into())?)
            }
            _ => Ok(()),
        }
    }

    fn wants_more_of(&self, source: &Source) -> bool {
        !self.is_at_limit(self.counted_as(source))
    }

    fn is_satisfied(&self) -> bool {
        self.counted_together.as_ref().is_some_and(|name| self.is_at_limit(name))
    }
}
