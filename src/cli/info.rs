//! `bookiefs info`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::stream::Stream;
use crate::fs::stream::protocol::{LedgerInfo, Request};
use crate::ids::{LedgerId, Time};

/// Show a file's ledger, and the ledgers that it had before
#[derive(clap::Args)]
pub struct Args {
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

fn facts(info: &LedgerInfo) -> [(&'static str, Value); 10] {
    let (first, count) = (info.entries.start, info.entries.end.0 - info.entries.start.0);
    let time = |time: Time| json!((count > 0).then(|| time.to_string()));
    [
        ("ledger", json!(info.id)),
        ("state", json!(info.state)),
        ("entries", json!(count)),
        ("first_entry", json!((count > 0).then_some(first))),
        ("last_confirmed_entry", json!(info.first_unconfirmed.previous().filter(|last| *last >= first))),
        ("first_time", time(info.first_time)),
        ("last_time", time(info.last_time)),
        ("bytes", json!(info.bytes)),
        ("bytes_on_disk", json!(info.bytes_on_disk)),
        ("sha256", json!(info.digest.map(hex::encode))),
    ]
}

fn plain(value: &Value) -> String {
    if value.is_null() {
        "none".into()
    } else {
        value.as_str().map_or_else(|| value.to_string(), str::to_owned)
    }
}

pub fn run(args: Args) -> Result<()> {
    let stream = Stream::open(&args.file)?;
    let (own, mut earlier) = (stream.ledger(&Request::Info)?, Vec::<LedgerInfo>::new());
    while let page @ [_, ..] =
        &stream.ledgers(&Request::Earlier { after: earlier.last().map_or(LedgerId(0), |last| last.id) })?[..]
    {
        earlier.extend_from_slice(page);
    }
    let mut out = std::io::stdout().lock();
    if args.json {
        let mut object = Value::from_iter(facts(&own));
        object["earlier"] = earlier.iter().map(|info| Value::from_iter(facts(info))).collect();
        return Ok(writeln!(out, "{object:#}")?);
    }
    for (name, value) in facts(&own) {
        writeln!(out, "{:<22}{}", name.replace('_', " ") + ":", plain(&value))?;
    }
    for info in &earlier {
        let [id, _, count, first, _, from, to, bytes, ..] = facts(info).map(|(_, value)| plain(&value));
        writeln!(
            out,
            "{:<22}{id}, with {count} entries from {first}, {bytes} bytes, {from} to {to}",
            "earlier ledger:"
        )?;
    }
    Ok(())
}
