//! Writes lines, each with its time and path.

use std::io::{self, Write};
use std::ops::Range;

use clap::ColorChoice;

use super::source::Key;
use super::{Console, Line, Source};
use crate::cli::json::{self, Data};
use crate::cli::time::show_to_the_second;
use crate::ids::{LedgerId, Time};
use crate::text;

/// As a terminal's escape sequences number them.
const TIME_COLOR: &str = "2";
const MATCH_COLOR: &str = "1;31";
const PATH_COLORS: [&str; 5] = ["35", "36", "32", "33", "34"];

#[derive(clap::Args)]
pub struct ColorArg {
    /// Whether times, paths and matches have colours
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    color: ColorChoice,
}

impl ColorArg {
    pub fn is_on(&self) -> bool {
        self.color == ColorChoice::Always || self.color == ColorChoice::Auto && console::colors_enabled()
    }
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Text {
        has_prefix: bool,
        has_color: bool,
        /// `--` stands between lines that do not follow one another in a log.
        has_separators: bool,
    },
}

#[derive(serde::Serialize)]
struct Json<'a> {
    time: String,
    path: &'a str,
    ledger: LedgerId,
    #[serde(flatten)]
    data: Data<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    context: bool,
}

pub struct LinePrinter {
    format: Format,
    /// Where the last line ended.
    last: Option<(Key, u64)>,
    /// The last line's second, and how that is written.
    second: Option<(u64, String)>,
}

impl LinePrinter {
    pub fn new(format: Format) -> LinePrinter {
        LinePrinter { format, last: None, second: None }
    }

    pub fn has_color(&self) -> bool {
        matches!(self.format, Format::Text { has_color: true, .. })
    }

    /// `matches` are in order, and stand out.
    pub fn print(
        &mut self,
        console: &mut Console,
        source: &Source,
        line: &Line,
        matches: &[Range<usize>],
    ) -> io::Result<()> {
        let Format::Text { has_prefix, has_color, has_separators } = self.format else {
            let object = Json {
                time: Time::from_millis(line.time).to_string(),
                path: &source.name,
                ledger: source.extent.id,
                data: Data::new(&line.text),
                context: !line.is_selected,
            };
            return json::write_line(console.out(), &object);
        };
        let mut pen = Pen { is_terminal: console.is_terminal, has_color, out: console.out() };
        let last = self.last.replace((source.key(), line.bytes.end));
        if has_separators && last.is_some_and(|last| last != (source.key(), line.bytes.start)) {
            pen.out.write_all(b"--\n")?;
        }
        if has_prefix {
            let color = PATH_COLORS[crc32c::crc32c(source.name.as_bytes()) as usize % PATH_COLORS.len()];
            pen.write_in(TIME_COLOR, self.show(line.time).as_bytes())?;
            pen.out.write_all(b" ")?;
            pen.write_in(color, source.name.as_bytes())?;
            pen.out.write_all(if line.is_selected { b":" } else { b"-" })?;
        }
        let text = line.without_newline();
        let mut written = 0;
        for found in matches {
            pen.write(&text[written..found.start])?;
            pen.write_in(MATCH_COLOR, &text[found.clone()])?;
            written = found.end;
        }
        pen.write(&text[written..])?;
        pen.out.write_all(b"\n")
    }

    fn show(&mut self, millis: u64) -> String {
        self.second.take_if(|(second, _)| *second != millis / 1000);
        let (_, shown) =
            self.second.get_or_insert_with(|| (millis / 1000, show_to_the_second(Time::from_millis(millis))));
        format!("{shown}.{:03}", millis % 1000)
    }
}

struct Pen<'a, W> {
    out: &'a mut W,
    is_terminal: bool,
    has_color: bool,
}

impl<W: Write> Pen<'_, W> {
    /// With colours it is for a terminal too, even through a pipe such as that to `less -R`.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal || self.has_color {
            self.out.write_all(text::printable(bytes).as_bytes())
        } else {
            self.out.write_all(bytes)
        }
    }

    fn write_in(&mut self, color: &str, bytes: &[u8]) -> io::Result<()> {
        if !self.has_color {
            return self.write(bytes);
        }
        write!(self.out, "\x1b[{color}m{}\x1b[0m", text::printable(bytes))
    }
}
