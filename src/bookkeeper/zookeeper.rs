//! Blocking calls to ZooKeeper, each with a deadline. Nothing that must last lives in a session, so
//! one that has expired is simply replaced. Changes are made through [`super::Instance`].

use parking_lot::Mutex;
use tokio::runtime::Handle;
use zookeeper_client::{
    Acl, Acls, AuthId, Client, CreateMode, Error, MultiWriteError, Permission, SessionState, Stat,
};

use super::login::{self, Failure};
use super::{ClusterError, Result, TIMEOUT};
use crate::config::{Address, Security};

/// What the library returns.
type Answer<T> = std::result::Result<T, Error>;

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
    address: Address,
    pub(super) security: Security,
    session: Mutex<Option<Client>>,
}

fn unless_missing<T>(outcome: Answer<T>) -> Answer<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(error),
    }
}

impl ZkSession {
    pub(super) fn new(runtime: Handle, address: &Address, security: &Security) -> ZkSession {
        ZkSession { runtime, address: address.clone(), security: security.clone(), session: Mutex::new(None) }
    }

    /// The present session's client, or else that of a new session. The library would reconnect one that has lost its
    /// server, but with the certificate and the password that it began with.
    async fn client(&self) -> Result<Client> {
        let is_connected = |client: &Client| client.state() == SessionState::SyncConnected;
        if let Some(client) = self.session.lock().clone().filter(is_connected) {
            return Ok(client);
        }
        let client = match login::connect(&self.address.hosts, &self.security).await {
            Ok(client) => client,
            Err(Failure::Refused(error)) => return Err(error),
            Err(Failure::Other(error)) => return Err(self.note_error(error)),
        };
        // This server may lag behind the one that the last session wrote through.
        client.sync("/").await.map_err(|error| self.note_error(error))?;
        let mut session = self.session.lock();
        session.take_if(|other| !is_connected(other));
        Ok(session.get_or_insert(client).clone())
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let _waiting = crate::tasks::Task::Cluster.begin();
        self.runtime.block_on(future)
    }

    fn call<T>(&self, request: impl AsyncFnOnce(&Client) -> Answer<T>) -> Result<T> {
        self.block_on(self.with_deadline(async {
            request(&self.client().await?).await.map_err(|error| self.note_error(error))
        }))
    }

    async fn with_deadline<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(TIMEOUT, attempt).await.unwrap_or_else(|_| Err(self.note_error(Error::Timeout)))
    }

    /// Returns what `error` means, and gives the session up unless that shows it to work.
    fn note_error(&self, error: Error) -> ClusterError {
        let server = format!("ZooKeeper at {}", self.address.hosts.join(","));
        match error {
            Error::NoAuth | Error::InvalidAcl if self.security.zk_credentials.is_none() => {
                ClusterError::Refused(format!("{server} keeps strangers out by its ACLs; set zk-credentials"))
            }
            Error::NoAuth | Error::InvalidAcl => ClusterError::Refused(format!(
                "{server} does not let the user in zk-credentials do this; its ACLs must give a follower r, and \
                 whoever writes, checks or exports cdrw"
            )),
            Error::BadArguments(_) | Error::QuotaExceeded => {
                ClusterError::Unusable(format!("{server} refuses a request: {error}"))
            }
            _ => {
                *self.session.lock() = None;
                let cause = match error {
                    Error::NoHosts if self.security.tls_ca.is_none() => {
                        "no connection; if it wants TLS, set tls-ca".into()
                    }
                    Error::NoHosts => "no connection".into(),
                    _ => error.to_string(),
                };
                ClusterError::Unavailable(format!("{server} does not answer ({cause})"))
            }
        }
    }

    /// A node's data. This read, and so the next, sees every write that has completed, whoever made it.
    pub(super) async fn get_latest(&self, path: &str) -> Result<Option<(Vec<u8>, Stat)>> {
        self.with_deadline(async {
            let client = self.client().await?;
            // A session's requests are served in order, so both can be on their way at once.
            let (synced, node) = (client.sync("/"), client.get_data(path));
            synced.await.and(unless_missing(node.await)).map_err(|error| self.note_error(error))
        })
        .await
    }

    /// What a new node gets. A client with credentials copies the ACL of BookKeeper's root, which has to name the
    /// bookies, the writers and the followers anyway. So no host can be set up to lock the others out.
    async fn acl(&self, client: &Client) -> Answer<Vec<Acl>> {
        if self.security == Security::default() {
            return Ok(Acls::anyone_all().to_vec());
        }
        // The root is gone while the cluster is being formatted.
        let root = unless_missing(client.get_acl(&self.address.root).await)?;
        Ok(root.map_or(Acls::creator_all().to_vec(), |(acl, _)| acl))
    }

    /// Whether whoever can connect may change the nodes that this client makes.
    pub(super) fn is_open_to_anyone(&self) -> Result<bool> {
        let acl = self.call(async |client| self.acl(client).await)?;
        Ok(acl
            .iter()
            .any(|entry| *entry.auth_id() == AuthId::anyone() && entry.permission().has(Permission::WRITE)))
    }

    /// A node's data and version.
    pub fn get(&self, path: &str) -> Result<Option<(Vec<u8>, i32)>> {
        let node = self.call(async |client| unless_missing(client.get_data(path).await))?;
        Ok(node.map(|(data, stat)| (data, stat.version)))
    }

    /// The names of the children, in order. A node that does not exist has none. Only Java's client has a limit on the
    /// size of this answer (`jute.maxbuffer`).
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
        self.call(async |client| {
            // Creating takes a right in the parent, even if the node exists.
            if client.check_stat(path).await?.is_some() {
                return Ok(());
            }
            client.mkdir(path, &CreateMode::Persistent.with_acls(Acls::new(&self.acl(client).await?))).await
        })
    }

    /// Creates an empty node that lasts as long as the session.
    pub(super) fn create_ephemeral(&self, path: &str) -> Result<()> {
        self.call(async |client| {
            let acl = self.acl(client).await?;
            client.create(path, &[], &CreateMode::Ephemeral.with_acls(Acls::new(&acl))).await.map(drop)
        })
    }

    /// The next number of the counter in `dir`, unless there is no such node.
    pub(super) fn next_sequence_number(&self, dir: &str, prefix: &str) -> Result<Option<i64>> {
        self.call(async |client| {
            let acl = self.acl(client).await?;
            let options = CreateMode::EphemeralSequential.with_acls(Acls::new(&acl));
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
            let acl = self.acl(client).await?;
            let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
            let mut writer = client.new_multi_writer();
            writer.add_check_version(guard, 0)?;
            for op in ops {
                match op {
                    Op::Create(path, data) => writer.add_create(path, data, &options)?,
                    Op::Set(path, data, version) => writer.add_set_data(path, data, *version)?,
                    Op::Delete(path) => writer.add_delete(path, None)?,
                }
            }
            match writer.commit().await {
                Ok(_) => Ok(Some(Commit::Done)),
                // The guard is the first step, and `ops` are counted from the second.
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
