//! Prints the lines of many logs in the order of their times, or the last lines of one.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::Args;
use crate::cli::search::{Console, Format, Line, LinePrinter, Query, Scope, Search, Sink, Source};

struct Timeline {
    printer: LinePrinter,
    /// It is there while only the last lines are wanted.
    tail: Option<Tail>,
}

struct Tail {
    count: usize,
    last_so_far: VecDeque<(Arc<Source>, Line)>,
}

/// Returns the exit code.
pub fn read(args: &Args) -> Result<u8> {
    let format = if args.json {
        Format::Json
    } else {
        Format::Text { has_prefix: !args.is_one_file(), has_color: args.color.is_on(), has_separators: false }
    };
    let mut timeline = Timeline {
        printer: LinePrinter::new(format),
        tail: args.lines.map(|count| Tail { count, last_so_far: VecDeque::new() }),
    };
    let mut console = Console::new(false);
    let search = Search {
        scope: Scope::new(&args.paths, &args.globs, &mut console)?,
        query: Arc::new(Query::all_lines(args.since, args.until)),
        follow: args.follow,
        last_lines: args.lines,
    };
    search.run(&mut timeline, &mut console)?;
    Ok(console.had_trouble.into())
}

impl Sink for Timeline {
    fn take(&mut self, source: &Arc<Source>, line: Line, console: &mut Console) -> Result<()> {
        let Some(tail) = &mut self.tail else {
            return Ok(self.printer.print(console, source, &line, &[])?);
        };
        tail.last_so_far.push_back((source.clone(), line));
        if tail.last_so_far.len() > tail.count {
            tail.last_so_far.pop_front();
        }
        Ok(())
    }

    fn caught_up(&mut self, _: &[Arc<Source>], console: &mut Console) -> Result<()> {
        for (source, line) in self.tail.take().into_iter().flat_map(|tail| tail.last_so_far) {
            self.printer.print(console, &source, &line, &[])?;
        }
        Ok(())
    }
}
