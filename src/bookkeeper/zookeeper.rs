//! Blocking calls to ZooKeeper, each with a deadline. Nothing here lives in a session, so one that
//! has expired is simply replaced.

use parking_lot::Mutex;
use tokio::runtime::Handle;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, MultiWriteError};

use super::{Fault, Result, TIMEOUT};

const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// One step of a transaction.
#[derive(Clone, Debug)]
pub enum Op {
    Create(String, Vec<u8>),
    /// Only at this version, if one is given.
    Set(String, Vec<u8>, Option<i32>),
    Delete(String),
}

/// Why a step could not be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Missing,
    /// The node exists, has another version, or has children.
    Conflict,
}

pub struct Zoo {
    runtime: Handle,
    hosts: String,
    session: Mutex<Option<Client>>,
}

fn unless_missing<T>(outcome: std::result::Result<T, Error>) -> std::result::Result<Option<T>, Error> {
    outcome.map(Some).or_else(|error| if error == Error::NoNode { Ok(None) } else { Err(error) })
}

impl Zoo {
    pub(super) fn new(runtime: Handle, hosts: &[String]) -> Zoo {
        Zoo { runtime, hosts: hosts.join(","), session: Mutex::new(None) }
    }

    fn call<T>(&self, request: impl AsyncFnOnce(&Client) -> std::result::Result<T, Error>) -> Result<T> {
        let attempt = async {
            let known = self.session.lock().clone();
            let client = match known {
                Some(client) => client,
                None => {
                    let connector = Client::connector().with_session_timeout(4 * TIMEOUT);
                    let connector = connector.with_connection_timeout(TIMEOUT / 2).with_fail_eagerly();
                    let client = connector.connect(&self.hosts).await?;
                    // This server may lag behind the one that the last session wrote through.
                    client.sync("/").await?;
                    self.session.lock().get_or_insert(client).clone()
                }
            };
            request(&client).await
        };
        let outcome = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, attempt).await });
        outcome.unwrap_or(Err(Error::Timeout)).map_err(|error| match error {
            Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => Fault::Unfit(format!(
                "ZooKeeper at {} wants authentication, which is not supported",
                self.hosts
            )),
            Error::BadArguments(_) | Error::QuotaExceeded => {
                Fault::Unfit(format!("ZooKeeper at {} refuses a request: {error}", self.hosts))
            }
            _ => {
                *self.session.lock() = None;
                let cause = if error == Error::NoHosts { "no connection".into() } else { error.to_string() };
                Fault::Away(format!("ZooKeeper at {} does not answer ({cause})", self.hosts))
            }
        })
    }

    /// Makes sure that the next read sees every write that has completed, whoever made it.
    pub fn catch_up(&self) -> Result<()> {
        self.call(async |client| client.sync("/").await)
    }

    /// A node's data and version.
    pub fn get(&self, path: &str) -> Result<Option<(Vec<u8>, i32)>> {
        let node = self.call(async |client| unless_missing(client.get_data(path).await))?;
        Ok(node.map(|(data, stat)| (data, stat.version)))
    }

    /// In order. A node that does not exist has none.
    pub fn children(&self, path: &str) -> Result<Vec<String>> {
        let mut names = self.call(async |client| unless_missing(client.list_children(path).await))?;
        names.iter_mut().for_each(|names| names.sort());
        Ok(names.unwrap_or_default())
    }

    /// The children of `path`, each with its data.
    pub fn contents(&self, path: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut found = Vec::new();
        for names in self.children(path)?.chunks(256) {
            self.call(async |client| {
                let asked: Vec<_> =
                    names.iter().map(|name| client.get_data(&format!("{path}/{name}"))).collect();
                for (name, answer) in names.iter().zip(asked) {
                    found.extend(unless_missing(answer.await)?.map(|(data, _)| (name.clone(), data)));
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Creates what is missing of `path`.
    pub fn mkdir(&self, path: &str) -> Result<()> {
        self.call(async |client| client.mkdir(path, &PERSISTENT).await)
    }

    /// The next number of the counter in `dir`.
    pub(super) fn count(&self, dir: &str, prefix: &str) -> Result<i64> {
        self.call(async |client| {
            let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
            let path = format!("{dir}/{prefix}");
            let (_, number) = match client.create(&path, &[], &options).await {
                Err(Error::NoNode) => {
                    client.mkdir(dir, &PERSISTENT).await?;
                    client.create(&path, &[], &options).await?
                }
                created => created?,
            };
            client.delete(&format!("{path}{number}"), None).await.map(|()| number.into_i64())
        })
    }

    /// Makes all of `ops` or none, and says which one stood in the way. After a fault it may have
    /// made them, or may do so yet.
    pub fn commit(&self, ops: &[Op]) -> Result<std::result::Result<(), (usize, Refusal)>> {
        self.call(async |client| {
            let mut writer = client.new_multi_writer();
            ops.iter().try_for_each(|op| match op {
                Op::Create(path, data) => writer.add_create(path, data, &PERSISTENT),
                Op::Set(path, data, version) => writer.add_set_data(path, data, *version),
                Op::Delete(path) => writer.add_delete(path, None),
            })?;
            match writer.commit().await {
                Ok(_) => Ok(Ok(())),
                Err(MultiWriteError::OperationFailed { index, source }) => match source {
                    Error::NoNode => Ok(Err((index, Refusal::Missing))),
                    Error::NodeExists | Error::BadVersion | Error::NotEmpty => {
                        Ok(Err((index, Refusal::Conflict)))
                    }
                    other => Err(other),
                },
                Err(other) => Err(other.into()),
            }
        })
    }
}
