//! The reports that are a header and rows. Fields are split by spaces, and names have none.

use super::Snapshot;
use super::snapshot::Disk;
use crate::bookie::Bookie;
use crate::events::Events;
use crate::fs::{Fs, Usage};
use crate::text;

fn table(header: &str, rows: impl Iterator<Item = String>) -> String {
    let mut text = format!("{header}\n");
    for row in rows {
        text.push_str(&row);
        text.push('\n');
    }
    text
}

pub fn disks(snapshot: &Snapshot) -> String {
    let row = |Disk { path, role, state, usage, used_bytes, total_bytes, limit, .. }: &Disk| {
        let path = text::escape(path.as_bytes());
        format!(
            "{} {} {usage:.4} {used_bytes} {total_bytes} {} {path}",
            role.word(),
            state.word(),
            limit.word()
        )
    };
    table("role state usage used total limit path", snapshot.disks.iter().map(row))
}

pub fn bookies(snapshot: &Snapshot) -> String {
    let rows = snapshot.cluster.iter().flat_map(|cluster| &cluster.bookies).map(|bookie| {
        let id = text::escape(bookie.id.as_bytes());
        format!("{} {:.4} {} {} {id}", bookie.state, bookie.usage, bookie.used_bytes, bookie.total_bytes)
    });
    table("state usage used total id", rows)
}

pub fn ledgers(bookie: &Bookie) -> String {
    let catalog = &bookie.catalog;
    let rows = catalog.ledgers().map(|(id, ledger)| {
        let last_confirmed = match bookie.committer.first_unconfirmed(id, &ledger).previous() {
            Some(entry) if entry >= ledger.first_entry => entry.to_string(),
            _ => "-".into(),
        };
        let stored = catalog.stored(id);
        let path = catalog.describe(ledger.inode);
        let former_path = ledger.retired_from().map(|path| format!(" {}", text::escape(path)));
        format!(
            "{id} {} {} {last_confirmed} {} {stored} {path}{}",
            catalog.state_of(&ledger),
            ledger.entries(),
            ledger.size,
            former_path.unwrap_or_default()
        )
    });
    table("id state entries last_confirmed bytes bytes_on_disk path former_path", rows)
}

pub fn events(events: &Events) -> String {
    let rows = events.recent().into_iter().map(|event| {
        let text = event.text.replace(char::is_control, " ");
        format!("{} {} {} {text}", event.time, event.kind.word(), event.count)
    });
    table("time kind count what", rows)
}

pub fn cursors(fs: &Fs) -> String {
    let catalog = &fs.bookie.catalog;
    let rows = catalog.backlogs().map(|(key, cursor, backlog)| {
        let name = text::escape(key.name.as_bytes());
        let path = catalog.last_of_lineage(key.file).map(|(_, ledger)| catalog.describe(ledger.inode));
        format!(
            "{name} {} {} {} {backlog} {}",
            key.uid,
            cursor.next,
            cursor.acked.len(),
            path.unwrap_or_default()
        )
    });
    let by_name = catalog.name_cursors().map(|(key, cursor)| {
        let name = text::escape(key.name.as_bytes());
        format!(
            "{name} {} by-name 0 {} {}",
            key.uid,
            fs.backlog_by_name(&key, cursor),
            text::escape(&key.path)
        )
    });
    table("name uid next_entry holes backlog path", rows.chain(by_name))
}

pub fn usage(fs: &Fs) -> String {
    if fs.bookie.follower.is_some() {
        // Another host's changes pass no count on their way here.
        fs.count_groups();
    }
    let mut groups: Vec<_> = fs.groups().collect();
    groups.sort_by(|one, other| one.path.cmp(&other.path));
    let row = |group: &Usage| {
        let Usage { path, quota, over_quota, used, refusals, dropped_bytes, .. } = group;
        format!(
            "{used} {quota} {:.4} {over_quota} {refusals} {dropped_bytes} {}",
            group.share(),
            text::escape(path)
        )
    };
    table("used quota usage over_quota refusals dropped_bytes path", groups.iter().map(row))
}
