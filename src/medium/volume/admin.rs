//! What can be done to volumes with no store: list them, see what they are made of, destroy them.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::chain::Chain;
use super::error::Unusable;
use super::patience::{BRIEFLY, Patience};
use super::record::{self, FENCED, Holder, Node, Record, SET_ASIDE};
use super::site::{self, Site};
use super::tenure::Tenure;
use crate::bookkeeper::{Client, Op, Reader};
use crate::config::Address;
use crate::error::{Error, Result};
use crate::medium::{Intent, Kind};
use crate::text;

const TIMEOUT: Duration = Duration::from_secs(30);

fn connect(address: &Address) -> Result<(Arc<Client>, Patience)> {
    let patience = Patience::new(address.to_string(), TIMEOUT);
    Ok((site::connect(address, BRIEFLY)?, patience))
}

/// Every directory that has segments' nodes.
fn dirs() -> impl Iterator<Item = &'static str> {
    Kind::ALL.map(Kind::extension).into_iter().chain([FENCED, SET_ASIDE])
}

/// A header, and a row a volume.
pub fn list(address: &Address) -> Result<Vec<String>> {
    let (client, patience) = connect(address)?;
    let volumes = patience.read(|| client.zoo.contents(&site::volumes_dir(address)))?;
    let rows = volumes.iter().map(|(name, bytes)| {
        let name = text::escape(name.as_bytes());
        let Ok(Record { quorums, epoch, holder, .. }) = record::decode(&name, bytes) else {
            return format!("{name} - - - - (unreadable, or of a newer format)");
        };
        let holder = holder.map_or("-".into(), |holder| holder.to_string());
        format!("{name} {} {} {} {epoch} {holder}", quorums.ensemble, quorums.write, quorums.ack)
    });
    Ok(["name ensemble write_quorum ack_quorum epoch holder".into()].into_iter().chain(rows).collect())
}

/// A header, and a row for each of the volume's ledgers.
pub fn ledgers(address: &Address, name: &str) -> Result<Vec<String>> {
    let ((site, _), mut rows) =
        (Site::find(address, name, TIMEOUT)?, vec!["ledger kind segment start end".to_owned()]);
    for dir in dirs() {
        for (name, bytes) in
            site.patience.read(|| site.client.zoo.contents(&format!("{}/{dir}", site.path)))?
        {
            let node: Node = record::decode(&name, &bytes).map_err(|fault| site.patience.explain(fault))?;
            rows.extend(node.parts.iter().map(|part| {
                let end = part.end.map_or("open".into(), |end| end.to_string());
                format!("{} {dir} {} {} {end}", part.ledger, text::escape(name.as_bytes()), part.start)
            }));
        }
    }
    Ok(rows)
}

/// Hands over the confirmed entries of any ledger with CRC32C digests, each verified.
pub fn read_ledger<E: From<Error>>(
    address: &Address,
    id: u64,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let (client, patience) = connect(address)?;
    // Nothing of ours need be damaged, so the advice that goes with damage would mislead.
    let plainly =
        |error| if let Error::Damaged { damage, .. } = error { Error::unusable(damage) } else { error };
    let reader = patience.read(|| Reader::open(&client, id)).map_err(plainly)?;
    let (mut next, last) = (0, patience.read(|| reader.end()).map_err(plainly)?.entry);
    while next <= last {
        let entries = patience.read(|| reader.entries(next, last.min(next + 15))).map_err(plainly)?;
        entries.iter().try_for_each(|entry| visit(entry.data()))?;
        next += entries.len() as i64;
    }
    Ok(())
}

/// Deletes a volume and its ledgers. One that is cut short can be run again.
pub fn destroy(address: &Address, name: &str, even_if_held: bool) -> Result<()> {
    let (site, record) = Site::find(address, name, TIMEOUT)?;
    if let Some(holder) = record.holder.as_ref().filter(|_| !even_if_held && !record.destroying) {
        return Err(Unusable::HeldAgainstDestroy { name: name.into(), holder: holder.clone() }.into());
    }
    let me = Holder::new(Uuid::new_v4(), "(bookiefs volume destroy)".into(), false);
    let tenure = Tenure::claim(&site, record.clone(), me, Intent::Repair, even_if_held || record.destroying)?;
    // On a cluster that has been formatted since, the ids are those of other people's ledgers.
    let has_ledgers = record.instance == site.client.instance;
    if has_ledgers && record.holder.is_some() && !record.destroying {
        Chain::recover_all(&tenure)?;
    }
    tenure.amend(|record| record.destroying = true)?;
    let dirs: Vec<_> = dirs().map(|dir| format!("{}/{dir}", site.path)).collect();
    dirs.iter().try_for_each(|dir| tenure.empty(dir, has_ledgers))?;
    let nodes = dirs.into_iter().chain([site.epoch_node(&tenure.record()), site.path.clone()]);
    match tenure.commit(nodes.map(Op::Delete).collect()) {
        // An attempt whose answer was lost has gone through, and taken the epoch's node with it.
        Err(Error::Superseded(_)) if site.patience.read(|| site.record())?.is_none() => Ok(()),
        outcome => outcome,
    }
}
