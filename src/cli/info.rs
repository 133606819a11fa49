//! `bookiefs info`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::stream::Stream;
use crate::catalog::LedgerState;
use crate::fs::stream::protocol::{LedgerInfo, Request, Response};
use crate::ids::{LedgerId, Time};
use crate::text;

const EXAMPLES: &str = "\
Examples:
  bookiefs info /var/log/app.log";

/// Show a file's ledger, and the ledgers that it had before
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

/// The fields in the order in which they are shown.
fn fields(stream: &Stream, info: &LedgerInfo) -> Vec<(&'static str, Value)> {
    let first = info.entries.start;
    let count = info.entries.end.0 - first.0;
    let time = |time: Time| json!((count > 0).then(|| time.to_string()));
    let mut fields = vec![
        ("ledger", json!(info.id)),
        ("state", json!(info.state.to_string())),
        ("entries", json!(count)),
        ("first_entry", json!((count > 0).then_some(first))),
        ("last_confirmed_entry", json!(info.first_unconfirmed.previous().filter(|last| *last >= first))),
        ("first_time", time(info.first_time)),
        ("last_time", time(info.last_time)),
        ("bytes", json!(info.bytes)),
        ("bytes_on_disk", json!(info.bytes_on_disk)),
        ("sha256", json!(info.digest.map(hex::encode))),
    ];
    let refused = stream.refused_writes(info.id);
    fields.extend([
        ("refused_writes", json!(refused.map_or(0, |refused| refused.writes))),
        ("refused_bytes", json!(refused.map_or(0, |refused| refused.bytes))),
        ("first_refusal", json!(refused.map(|refused| refused.first.to_string()))),
        ("last_refusal", json!(refused.map(|refused| refused.last.to_string()))),
    ]);
    if matches!(info.state, LedgerState::Retired | LedgerState::Rolled) {
        fields.push(("former_path", json!(stream.former_path(info.id).map(|path| text::escape(&path)))));
    }
    fields
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn earlier_ledgers(stream: &Stream) -> Result<Vec<LedgerInfo>> {
    let mut ledgers: Vec<LedgerInfo> = Vec::new();
    loop {
        let after = ledgers.last().map_or(LedgerId(0), |last| last.id);
        let page = stream.ledgers(&Request::Earlier { after })?;
        if page.is_empty() {
            return Ok(ledgers);
        }
        ledgers.extend(page);
    }
}

fn write_fields(out: &mut impl Write, fields: &[(&str, Value)]) -> Result<()> {
    for (name, value) in fields {
        writeln!(out, "{:<22}{}", name.replace('_', " ") + ":", plain(value))?;
    }
    Ok(())
}

fn show_in_place(bytes: u64, bytes_on_disk: u64, as_json: bool) -> Result<()> {
    const NOTE: &str = "this is no ledger, and has none of a ledger's promises: it can be overwritten, has no \
                        entries or checksums, is durable only once synced, and stays on this host";
    let fields = [
        ("state", json!("in-place")),
        ("bytes", json!(bytes)),
        ("bytes_on_disk", json!(bytes_on_disk)),
        ("note", json!(NOTE)),
    ];
    let mut out = std::io::stdout().lock();
    if as_json {
        return Ok(writeln!(out, "{:#}", Value::from_iter(fields))?);
    }
    write_fields(&mut out, &fields)
}

pub fn run(args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    if let Response::InPlace { bytes, bytes_on_disk } = stream.ask(&Request::Info)? {
        return show_in_place(bytes, bytes_on_disk, args.json);
    }
    let own = stream.ledger(&Request::Info)?;
    let earlier = earlier_ledgers(&stream)?;
    let mut out = std::io::stdout().lock();
    if args.json {
        let mut object = Value::from_iter(fields(&stream, &own));
        object["earlier"] = earlier.iter().map(|info| Value::from_iter(fields(&stream, info))).collect();
        return Ok(writeln!(out, "{object:#}")?);
    }
    write_fields(&mut out, &fields(&stream, &own))?;
    for info in &earlier {
        let object = Value::from_iter(fields(&stream, info));
        let [id, count, first, bytes, from, to, path] =
            ["ledger", "entries", "first_entry", "bytes", "first_time", "last_time", "former_path"]
                .map(|name| plain(&object[name]));
        writeln!(
            out,
            "{:<22}{id}, with {count} entries from {first}, {bytes} bytes, {from} to {to}, formerly {path}",
            "earlier ledger:"
        )?;
        if object["refused_writes"] != 0 {
            let [writes, bytes, from, to] =
                ["refused_writes", "refused_bytes", "first_refusal", "last_refusal"]
                    .map(|name| plain(&object[name]));
            writeln!(out, "{:<22}it was refused {writes} writes, {bytes} bytes, {from} to {to}", "")?;
        }
    }
    Ok(())
}
