//! The reports that are a header and rows. Fields are split by spaces, and names have none.

use super::Snapshot;
use crate::bookie::Bookie;
use crate::events::Events;
use crate::fs::stream::describe_cursor;
use crate::ids::LedgerId;
use crate::text;

fn table(header: &str, rows: impl Iterator<Item = String>) -> String {
    rows.fold(format!("{header}\n"), |text, row| text + &row + "\n")
}

pub fn disks(snapshot: &Snapshot) -> String {
    let rows = snapshot.disks.iter().map(|disk| {
        let path = text::escape(disk.path.as_bytes());
        format!(
            "{} {} {:.4} {} {} {} {path}",
            disk.role.word(),
            disk.state,
            disk.usage,
            disk.used_bytes,
            disk.total_bytes,
            disk.limit
        )
    });
    table("role state usage used total limit path", rows)
}

pub fn bookies(snapshot: &Snapshot) -> String {
    let rows = snapshot.cluster.iter().flat_map(|cluster| &cluster.bookies).map(|it| {
        format!(
            "{} {:.4} {} {} {}",
            it.state,
            it.usage,
            it.used_bytes,
            it.total_bytes,
            text::escape(it.id.as_bytes())
        )
    });
    table("state usage used total id", rows)
}

pub fn ledgers(bookie: &Bookie) -> String {
    let txn = bookie.begin();
    let catalog = txn.catalog();
    let rows = catalog.ledgers_after(LedgerId(0)).map(|(id, ledger)| {
        let confirmed = txn.first_unconfirmed(id).previous().filter(|last| *last >= ledger.first_entry);
        let confirmed = confirmed.map_or("-".into(), |last| last.to_string());
        let (stored, path) = (catalog.stored(id), catalog.describe(ledger.inode));
        format!("{id} {} {} {confirmed} {} {stored} {path}", ledger.state(), ledger.entries(), ledger.size)
    });
    table("id state entries last_confirmed bytes bytes_on_disk path", rows)
}

pub fn events(events: &Events) -> String {
    let rows = events.recent().into_iter().map(|event| {
        let text = event.text.replace(char::is_control, " ");
        format!("{} {} {} {text}", event.time, event.kind.word(), event.count)
    });
    table("time kind count what", rows)
}

pub fn cursors(bookie: &Bookie) -> String {
    let txn = bookie.begin();
    let catalog = txn.catalog();
    let rows = catalog.cursors.iter().map(|(key, cursor)| {
        let (it, name) = (describe_cursor(catalog, key, cursor), text::escape(key.name.as_bytes()));
        let path = catalog.ledgers_of(key.file).next_back().map(|(id, _)| catalog.describe_ledger(id));
        format!("{name} {} {} {} {} {}", it.uid, it.next, it.holes, it.backlog, path.unwrap_or_default())
    });
    table("name uid next_entry holes backlog path", rows)
}
