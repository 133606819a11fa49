//! Blocking calls to ZooKeeper, each with a deadline. Nothing that must last lives in a session, so
//! one that has expired is simply replaced. Changes are made through [`super::Instance`].

use parking_lot::Mutex;
use tokio::runtime::Handle;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, MultiWriteError};

use super::{ClusterError, Result, TIMEOUT};

const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());

/// One step of a transaction.
#[derive(Clone, Debug)]
pub enum Op {
    Create(String, Vec<u8>),
    /// Only at this version, if one is given.
    Set(String, Vec<u8>, Option<i32>),
    Delete(String),
}

/// How a transaction ended. A number is the position of the step that stood in the way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Done,
    /// The step's node, or the parent of the one that it creates, does not exist.
    Missing(usize),
    /// The step's node exists, has another version, or has children.
    Conflict(usize),
}

pub struct ZkSession {
    runtime: Handle,
    hosts: String,
    session: Mutex<Option<Client>>,
}

fn unless_missing<T>(outcome: std::result::Result<T, Error>) -> std::result::Result<Option<T>, Error> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(error),
    }
}

impl ZkSession {
    pub(super) fn new(runtime: Handle, hosts: &[String]) -> ZkSession {
        ZkSession { runtime, hosts: hosts.join(","), session: Mutex::new(None) }
    }

    /// The present session's client, or else that of a new session.
    async fn client(&self) -> std::result::Result<Client, Error> {
        if let Some(client) = self.session.lock().clone() {
            return Ok(client);
        }
        let client = Client::connector()
            .with_session_timeout(4 * TIMEOUT)
            .with_connection_timeout(TIMEOUT / 2)
            .with_fail_eagerly()
            .connect(&self.hosts)
            .await?;
        // This server may lag behind the one that the last session wrote through.
        client.sync("/").await?;
        Ok(self.session.lock().get_or_insert(client).clone())
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let _waiting = crate::tasks::Task::Cluster.begin();
        self.runtime.block_on(future)
    }

    fn call<T>(&self, request: impl AsyncFnOnce(&Client) -> std::result::Result<T, Error>) -> Result<T> {
        self.block_on(self.with_deadline(async { request(&self.client().await?).await }))
    }

    async fn with_deadline<T>(
        &self,
        attempt: impl Future<Output = std::result::Result<T, Error>>,
    ) -> Result<T> {
        let outcome = tokio::time::timeout(TIMEOUT, attempt).await;
        outcome.unwrap_or(Err(Error::Timeout)).map_err(|error| match error {
            Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => ClusterError::Unusable(format!(
                "ZooKeeper at {} wants authentication, which is not supported",
                self.hosts
            )),
            Error::BadArguments(_) | Error::QuotaExceeded => {
                ClusterError::Unusable(format!("ZooKeeper at {} refuses a request: {error}", self.hosts))
            }
            _ => {
                *self.session.lock() = None;
                let cause = if error == Error::NoHosts { "no connection".into() } else { error.to_string() };
                ClusterError::Unavailable(format!("ZooKeeper at {} does not answer ({cause})", self.hosts))
            }
        })
    }

    /// A node's data. This read, and so the next, sees every write that has completed, whoever made it.
    pub(super) async fn get_latest(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.with_deadline(async {
            let client = self.client().await?;
            client.sync("/").await?;
            Ok(unless_missing(client.get_data(path).await)?.map(|(data, _)| data))
        })
        .await
    }

    /// A node's data and version.
    pub fn get(&self, path: &str) -> Result<Option<(Vec<u8>, i32)>> {
        let node = self.call(async |client| unless_missing(client.get_data(path).await))?;
        Ok(node.map(|(data, stat)| (data, stat.version)))
    }

    /// The names of the children, in order. A node that does not exist has none.
    pub fn children(&self, path: &str) -> Result<Vec<String>> {
        let listed = self.call(async |client| unless_missing(client.list_children(path).await))?;
        let mut names = listed.unwrap_or_default();
        names.sort();
        Ok(names)
    }

    /// The children of `path`, each with its data.
    pub fn contents(&self, path: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut found = Vec::new();
        for names in self.children(path)?.chunks(256) {
            self.call(async |client| {
                let asked: Vec<_> =
                    names.iter().map(|name| client.get_data(&format!("{path}/{name}"))).collect();
                for (name, answer) in names.iter().zip(asked) {
                    if let Some((data, _)) = unless_missing(answer.await)? {
                        found.push((name.clone(), data));
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Creates what is missing of `path`.
    pub(super) fn mkdir(&self, path: &str) -> Result<()> {
        self.call(async |client| client.mkdir(path, &PERSISTENT).await)
    }

    /// Creates an empty node that lasts as long as the session.
    pub(super) fn create_ephemeral(&self, path: &str) -> Result<()> {
        let options = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
        self.call(async |client| client.create(path, &[], &options).await.map(drop))
    }

    /// The next number of the counter in `dir`, unless there is no such node.
    pub(super) fn next_sequence_number(&self, dir: &str, prefix: &str) -> Result<Option<i64>> {
        self.call(async |client| {
            let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
            let path = format!("{dir}/{prefix}");
            let Some((_, number)) = unless_missing(client.create(&path, &[], &options).await)? else {
                return Ok(None);
            };
            client.delete(&format!("{path}{number}"), None).await?;
            Ok(Some(number.into_i64()))
        })
    }

    /// Makes all of `ops` or none. Returns `None` if there is no node at `guard`.
    pub(super) fn commit_if_exists(&self, guard: &str, ops: &[Op]) -> Result<Option<Commit>> {
        self.call(async |client| {
            let mut writer = client.new_multi_writer();
            writer.add_check_version(guard, 0)?;
            for op in ops {
                match op {
                    Op::Create(path, data) => writer.add_create(path, data, &PERSISTENT)?,
                    Op::Set(path, data, version) => writer.add_set_data(path, data, *version)?,
                    Op::Delete(path) => writer.add_delete(path, None)?,
                }
            }
            match writer.commit().await {
                Ok(_) => Ok(Some(Commit::Done)),
                Err(MultiWriteError::OperationFailed { index, source }) => match source {
                    Error::NoNode => Ok(index.checked_sub(1).map(Commit::Missing)),
                    Error::NodeExists | Error::BadVersion | Error::NotEmpty => {
                        Ok(index.checked_sub(1).map(Commit::Conflict))
                    }
                    other => Err(other),
                },
                Err(other) => Err(other.into()),
            }
        })
    }
}
