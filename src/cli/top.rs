//! `bookiefs top`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};

use crate::daemon::mounts;
use crate::report::{WriterRow, Writers};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs top /var/log/apps
  bookiefs top --by group --once --json";

/// Show who is writing, live; for root and the mounting user
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// It can be left out if there is only one
    #[arg(value_name = "MOUNT")]
    mountpoint: Option<PathBuf>,
    /// A group is one with a quota, or else a directory
    #[arg(long, value_enum, default_value_t = By::File)]
    by: By,
    /// Print it once, with all rows
    #[arg(long)]
    once: bool,
    /// Print .bookie/writers.json, with files and groups, as one line a second
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    File,
    Group,
}

struct Column {
    title: &'static str,
    alignment: Alignment,
    /// A terminal that is narrower than this goes without it.
    needs_width: usize,
    cell: fn(&WriterRow) -> String,
}

const fn column(
    title: &'static str,
    alignment: Alignment,
    needs_width: usize,
    cell: fn(&WriterRow) -> String,
) -> Column {
    Column { title, alignment, needs_width, cell }
}

/// The path comes after these, and takes what is left.
const COLUMNS: [Column; 8] = [
    column("BYTES/S", Alignment::Right, 0, |row| text::size(row.bytes_per_second)),
    column("LINES/S", Alignment::Right, 70, |row| row.lines_per_second.to_string()),
    column("TOTAL", Alignment::Right, 75, |row| text::size(row.written_bytes)),
    column("QUOTA", Alignment::Right, 50, share_of_quota),
    column("REFUSED", Alignment::Right, 50, |row| row.refusals.to_string()),
    column("PROGRAM", Alignment::Left, 60, |row| row.program.clone()),
    column("PID", Alignment::Right, 0, |row| row.pid.to_string()),
    column("USER", Alignment::Left, 80, |row| user_name(row.uid)),
];

fn share_of_quota(row: &WriterRow) -> String {
    match row.used_bytes.zip(row.quota_bytes) {
        Some((used, quota)) => format!("{:.0}%", 100.0 * used as f64 / quota as f64),
        None => "-".into(),
    }
}

fn user_name(uid: u32) -> String {
    match nix::unistd::User::from_uid(uid.into()) {
        Ok(Some(user)) => text::escape(user.name.as_bytes()),
        _ => uid.to_string(),
    }
}

pub fn run(args: Args) -> Result<()> {
    let mountpoint = match &args.mountpoint {
        Some(path) => path.clone(),
        None => only_mount()?,
    };
    let reports = super::reports::Reports::of(&mountpoint)?;
    let mut terminal = Term::stdout();
    let is_live = terminal.is_term() && !args.once && !args.json;
    loop {
        let json = reports.read("writers.json")?;
        if args.json {
            terminal.write_all(json.as_bytes())?;
        } else {
            let writers: Writers = serde_json::from_str(&json).context("writers.json is not as expected")?;
            let (height, width) = terminal.size_checked().unwrap_or((u16::MAX, u16::MAX));
            let height = if is_live { usize::from(height).saturating_sub(1) } else { usize::MAX };
            let state = reports.read("state")?;
            let screen = screen(state.trim(), &writers, args.by, width.into(), height);
            if is_live {
                terminal.clear_screen()?;
            }
            terminal.write_all(screen.as_bytes())?;
        }
        if args.once {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn only_mount() -> Result<PathBuf> {
    let mut whole = mounts::all()?;
    whole.retain(|mount| mount.root.as_os_str() == "/");
    whole.dedup_by(|one, other| one.store == other.store);
    match &whole[..] {
        [only] => Ok(only.mountpoint.clone()),
        [] => bail!("bookiefs is not mounted anywhere"),
        several => {
            let paths: Vec<_> = several.iter().map(|mount| text::path(&mount.mountpoint)).collect();
            bail!("there are several mounts; name one of {}", paths.join(", "))
        }
    }
}

fn screen(state: &str, writers: &Writers, by: By, width: usize, height: usize) -> String {
    let sum = |field: fn(&WriterRow) -> u64| writers.files.iter().map(field).sum::<u64>();
    let summary = format!(
        "{state}, {}/s, {} lines/s, {} refused/s",
        text::size(sum(|row| row.bytes_per_second)),
        sum(|row| row.lines_per_second),
        sum(|row| row.refusals_per_second)
    );
    let (rows, subject) = match by {
        By::File => (&writers.files, "FILE"),
        By::Group => (&writers.groups, "GROUP"),
    };
    let rows = &rows[..rows.len().min(height.saturating_sub(2))];

    let mut lines = vec![String::new(); rows.len() + 1];
    for column in COLUMNS.iter().filter(|column| width >= column.needs_width) {
        let cells: Vec<String> =
            std::iter::once(column.title.into()).chain(rows.iter().map(column.cell)).collect();
        let widest = cells.iter().map(|cell| measure_text_width(cell)).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(&cells) {
            *line += &format!("{} ", pad_str(cell, widest, column.alignment, None));
        }
    }
    let room = width.saturating_sub(measure_text_width(&lines[0]));
    let mut screen = format!(
        "{}\n{}\n",
        truncate_str(&summary, width, "…"),
        style(format!("{}{subject}", lines[0])).bold()
    );
    for (line, row) in lines[1..].iter().zip(rows) {
        let line = style(format!("{line}{}", end_of(&row.path, room)));
        screen += &format!("{}\n", if row.refusals_per_second > 0 { line.red() } else { line });
    }
    screen
}

/// As much of the end of `text` as fits.
fn end_of(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        return text.into();
    }
    let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
    format!("…{}", ends.find(|end| measure_text_width(end) < width).unwrap_or_default())
}
