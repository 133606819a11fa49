//! The output of `bookiefs ls`.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{ListedPart, Listing};
use crate::fs::stream::protocol::{Hold, LedgerInfo};
use crate::ids::Time;
use crate::text;

const HEADER: [&str; 8] =
    ["LOG AND ITS PARTS", "STATE", "FIRST", "LAST", "ENTRIES", "BYTES", "ON DISK", "KEPT BY"];
/// These columns hold numbers.
const RIGHT_ALIGNED: std::ops::Range<usize> = 4..7;

fn entries(info: &LedgerInfo) -> u64 {
    info.entries.end.0 - info.entries.start.0
}

pub fn json(listings: &[Listing]) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for Listing { path, parts, private_parts, .. } in listings {
        let parts: Vec<_> = parts.iter().map(part_as_json).collect();
        writeln!(
            out,
            "{}",
            json!({ "path": text::path(path), "parts": parts, "private_parts": private_parts })
        )?;
    }
    Ok(out.flush()?)
}

fn part_as_json(part: &ListedPart) -> Value {
    let info = &part.content.info;
    let time = |time: Time| (entries(info) > 0).then(|| time.to_string());
    let hold = |hold: &Hold| match *hold {
        Hold::Writer => json!({ "what": "writer" }),
        Hold::Adopted => json!({ "what": "keep-adopted" }),
        Hold::Cursor => json!({ "what": "cursor" }),
        Hold::MinAge { left } => json!({ "what": "min-age", "seconds_left": left.as_secs() }),
        Hold::MaxAge { left } => json!({ "what": "max-age", "seconds_left": left.as_secs() }),
        Hold::RetiredMaxAge { left } => json!({ "what": "retired-max-age", "seconds_left": left.as_secs() }),
        Hold::RollKeep(parts) => json!({ "what": "roll-keep", "parts": parts }),
    };
    json!({
        "path": text::path(&part.path),
        "ledger": info.id,
        "state": info.state.to_string(),
        "first_time": time(info.first_time),
        "last_time": time(info.last_time),
        "entries": entries(info),
        "bytes": info.bytes,
        "bytes_on_disk": info.bytes_on_disk,
        "kept_by": part.content.holds.iter().map(hold).collect::<Vec<_>>(),
    })
}

pub fn table(listings: &[Listing]) -> Result<()> {
    let here = std::env::current_dir().unwrap_or_default();
    let shown = |path: &Path| text::path(path.strip_prefix(&here).unwrap_or(path));
    let mut rows = vec![HEADER.map(String::from).to_vec()];
    for listing in listings {
        let is_alone =
            matches!(&listing.parts[..], [only] if only.path == listing.path) && listing.private_parts == 0;
        if !is_alone {
            rows.push(vec![shown(&listing.path)]);
        }
        let indent = if is_alone { "" } else { "  " };
        for part in &listing.parts {
            rows.push(row(format!("{indent}{}", shown(&part.path)), part));
        }
        if listing.private_parts > 0 {
            rows.push(vec![format!("  ({} that you may not read)", listing.private_parts)]);
        }
    }

    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| console::measure_text_width(cell)).max()
    };
    let widths: Vec<_> = (0..HEADER.len()).filter_map(width).collect();
    let mut out = BufWriter::new(std::io::stdout().lock());
    for row in &rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let side = if RIGHT_ALIGNED.contains(&column) {
                console::Alignment::Right
            } else {
                console::Alignment::Left
            };
            line += &format!("{}  ", console::pad_str(cell, widths[column], side, None));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(out.flush()?)
}

fn row(name: String, part: &ListedPart) -> Vec<String> {
    let info = &part.content.info;
    let time =
        |time: Time| if entries(info) > 0 { crate::cli::time::show_to_the_second(time) } else { "-".into() };
    let holds: Vec<_> = part.content.holds.iter().map(hold_in_words).collect();
    vec![
        name,
        info.state.to_string(),
        time(info.first_time),
        time(info.last_time),
        entries(info).to_string(),
        text::size(info.bytes),
        text::size(info.bytes_on_disk),
        if holds.is_empty() { "no limit".into() } else { holds.join(", ") },
    ]
}

fn hold_in_words(hold: &Hold) -> String {
    match *hold {
        Hold::Writer => "a writer".into(),
        Hold::Adopted => "keep-adopted".into(),
        Hold::Cursor => "a cursor".into(),
        Hold::MinAge { left } => format!("min-age for {}", text::duration(left)),
        Hold::MaxAge { left } => format!("max-age for {}", text::duration(left)),
        Hold::RetiredMaxAge { left } => format!("retired-max-age for {}", text::duration(left)),
        Hold::RollKeep(parts) => format!("roll-keep={parts}"),
    }
}
