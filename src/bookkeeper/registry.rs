//! The nodes in which bookies list themselves, and say where they listen.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;

use super::health::State;
use super::{ClusterError, Instance, Result, ZkSession};

const READ_ONLY: &str = "readonly";

/// What a bookie's node says of it: `BookieServiceInfoFormat`.
#[derive(Message)]
struct Registration {
    #[prost(message, repeated, tag = 6)]
    endpoints: Vec<Endpoint>,
}

#[derive(Message)]
struct Endpoint {
    #[prost(int32, tag = 2)]
    port: i32,
    #[prost(string, tag = 3)]
    host: String,
    #[prost(string, tag = 4)]
    protocol: String,
}

/// Returns `None` for an old bookie, whose node is empty.
fn address_in(registration: &[u8]) -> Option<String> {
    let endpoints = Registration::decode(registration).ok()?.endpoints;
    let endpoint = endpoints.iter().find(|endpoint| endpoint.protocol == "bookie-rpc")?;
    Some(format!("{}:{}", endpoint.host, endpoint.port))
}

pub struct Whereabouts {
    pub address: String,
    /// Why the address may be out of date, if it is only the bookie's id.
    pub doubt: Option<String>,
}

pub struct Registry {
    pub zk: Arc<ZkSession>,
    pub instance: Arc<Instance>,
    dirs: [(String, State); 2],
}

impl Registry {
    pub fn new(zk: Arc<ZkSession>, root: &str, instance: Arc<Instance>) -> Registry {
        let dirs = [
            (format!("{root}/available"), State::Writable),
            (format!("{root}/available/{READ_ONLY}"), State::ReadOnly),
        ];
        Registry { zk, instance, dirs }
    }

    /// The bookies that are up, by id.
    pub fn list(&self) -> Result<BTreeMap<String, State>> {
        let mut listed = BTreeMap::new();
        for (dir, state) in &self.dirs {
            let ids = self.zk.children(dir)?.into_iter().filter(|name| name != READ_ONLY);
            listed.extend(ids.map(|id| (id, *state)));
        }
        Ok(listed)
    }

    /// It is read for each connection. A bookie that has moved may have left its address to another, which would
    /// take its entries, and deny having those that it has.
    pub async fn locate(&self, id: &str) -> Result<Whereabouts> {
        let mut doubt = None;
        for (dir, _) in &self.dirs {
            match self.zk.get_latest(&format!("{dir}/{id}")).await {
                Ok(node) => {
                    if let Some(address) = node.and_then(|(data, _)| address_in(&data)) {
                        return Ok(Whereabouts { address, doubt: None });
                    }
                }
                // With `zkEnableSecurity`, a bookie lets only its own user read its node.
                Err(ClusterError::Refused(_)) => {
                    doubt = Some(format!("its address is in {dir}/{id}, which this user may not read"));
                }
                Err(other) => return Err(other),
            }
        }
        let is_address = id.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match doubt {
            _ if is_address => Ok(Whereabouts { address: id.into(), doubt }),
            Some(why) => Err(ClusterError::Refused(format!(
                "bookie {id} cannot be found, as {why}; change that ACL, or give it an id of the form host:port"
            ))),
            None => Err(ClusterError::Unavailable(format!("bookie {id} is not running"))),
        }
    }
}
