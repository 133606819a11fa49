//! What can be done to volumes with no store: list them, see what they are made of, destroy them.

use std::sync::Arc;
use std::time::Duration;

use super::chain::Chain;
use super::client::{self, FIRST_CONNECT_TIMEOUT, VolumeClient};
use super::error::Unusable;
use super::lease::Lease;
use super::opening::check_holder;
use super::record::{self, FENCED, Holder, Node, Record, SET_ASIDE};
use super::retry::Retry;
use crate::bookkeeper::{Client, LedgerReader, Op};
use crate::config::{Address, Security};
use crate::error::{Error, Result};
use crate::medium::{Intent, Kind};
use crate::text;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How many entries of a ledger are in memory at once while it is printed.
const ENTRIES_AT_ONCE: i64 = 16;

fn connect(address: &Address, security: &Security) -> Result<(Arc<Client>, Retry)> {
    Ok((client::connect(address, security, FIRST_CONNECT_TIMEOUT)?, Retry::new(address.to_string(), TIMEOUT)))
}

/// Every directory that has segments' nodes.
fn dirs() -> impl Iterator<Item = &'static str> {
    Kind::ALL.map(Kind::extension).into_iter().chain([FENCED, SET_ASIDE])
}

/// Returns a header, and a row a volume.
pub fn list(address: &Address, security: &Security) -> Result<Vec<String>> {
    let (cluster, retry) = connect(address, security)?;
    let mut rows = vec!["name ensemble write_quorum ack_quorum epoch holder".to_owned()];
    for (name, bytes) in retry.read(|| cluster.zk.contents(&client::volumes_dir(address)))? {
        let name = text::escape(name.as_bytes());
        rows.push(match record::decode(&name, &bytes) {
            Ok(Record { quorums, epoch, holder, .. }) => {
                let holder = holder.map_or("-".into(), |holder| holder.to_string());
                format!("{name} {} {} {} {epoch} {holder}", quorums.ensemble, quorums.write, quorums.ack)
            }
            Err(_) => format!("{name} - - - - (unreadable, or of a newer format)"),
        });
    }
    Ok(rows)
}

/// Returns a header, and a row for each of the volume's ledgers.
pub fn ledgers(address: &Address, security: &Security, name: &str) -> Result<Vec<String>> {
    let (client, _) = VolumeClient::find(address, security, name, TIMEOUT)?;
    let mut rows = vec!["ledger kind segment start end".to_owned()];
    for dir in dirs() {
        for (name, bytes) in client.retry.read(|| client.cluster.zk.contents(&client.child(dir)))? {
            let node: Node = record::decode(&name, &bytes).map_err(|cause| client.retry.to_error(cause))?;
            let name = text::escape(name.as_bytes());
            for part in node.parts {
                let end = part.end.map_or("open".into(), |end| end.to_string());
                rows.push(format!("{} {dir} {name} {} {end}", part.ledger, part.start));
            }
        }
    }
    Ok(rows)
}

/// Hands over the confirmed entries of any ledger with CRC32C digests, each verified.
pub fn read_ledger<E: From<Error>>(
    address: &Address,
    security: &Security,
    id: u64,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let (cluster, retry) = connect(address, security)?;
    let reader = retry.read(|| LedgerReader::open(&cluster, id, None)).map_err(without_advice)?;
    let last = retry.read(|| reader.end()).map_err(without_advice)?.entry;
    let mut next = 0;
    while next <= last {
        let batch_end = last.min(next + ENTRIES_AT_ONCE - 1);
        for entry in retry.read(|| reader.entries(next, batch_end)).map_err(without_advice)? {
            visit(entry.data())?;
            next += 1;
        }
    }
    Ok(())
}

/// The ledger need not be one of ours, so the advice to repair a store would mislead.
fn without_advice(error: Error) -> Error {
    match error {
        Error::Damaged { damage, .. } => Error::unusable(damage),
        other => other,
    }
}

/// Deletes a volume and its ledgers. One that is cut short can be run again.
pub fn destroy(address: &Address, security: &Security, name: &str, even_if_held: bool) -> Result<()> {
    let (client, record) = VolumeClient::find(address, security, name, TIMEOUT)?;
    let me = Holder::destroyer();
    let takeover = even_if_held || record.destroying;
    if !takeover && let Some(holder) = &record.holder {
        return Err(Unusable::HeldAgainstDestroy { name: name.into(), holder: holder.clone() }.into());
    }
    let lease = Lease::claim(&client, &record, &me, |record| {
        // A feature may keep ledgers that this bookiefs would not find, and would leave behind for ever.
        record.features().check_support(true)?;
        check_holder(&client, record, &me, Intent::Repair, takeover)
    })?;
    // On a cluster that has been formatted since, the ids are those of other people's ledgers.
    let has_ledgers = record.instance == client.cluster.instance.id;
    if has_ledgers && record.holder.is_some() && !record.destroying {
        Chain::recover_all(&lease)?;
    }
    lease.update_record(|record| record.destroying = true)?;
    let mut deletions = Vec::new();
    for dir in dirs() {
        lease.delete_nodes_in(&client.child(dir), has_ledgers)?;
        deletions.push(Op::Delete(client.child(dir)));
    }
    deletions.push(Op::Delete(client.epoch_node(&lease.record())));
    deletions.push(Op::Delete(client.path.clone()));
    match lease.commit(deletions) {
        // An attempt whose answer was lost has gone through, and taken the epoch's node with it.
        Err(Error::Superseded(_)) if client.record()?.is_none() => Ok(()),
        outcome => outcome,
    }
}
