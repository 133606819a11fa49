//! Opens a session with ZooKeeper, with TLS and a password as the settings say, and finds out why that has failed.

use std::io::ErrorKind;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use zookeeper_client::{Client, Error, SaslOptions};

use super::secrets::Login;
use super::tls::Tls;
use super::{ClusterError, TIMEOUT};
use crate::config::Security;
use crate::text;

pub enum Failure {
    /// The fault is with the settings, or with their files.
    Refused(ClusterError),
    /// Nothing more is known than the library says.
    Other(Error),
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Failure {
        Failure::Refused(error)
    }
}

pub async fn connect(hosts: &[String], security: &Security) -> Result<Client, Failure> {
    let tls = Tls::load(security)?;
    let cluster = hosts.join(",");
    let mut connector = Client::connector()
        .with_session_timeout(4 * TIMEOUT)
        .with_connection_timeout(TIMEOUT / 2)
        .with_fail_eagerly();
    if let Some(path) = &security.zk_credentials {
        let Login { user, password } = Login::read(path)?;
        connector = connector.with_sasl(SaslOptions::digest_md5(user, password));
    }
    let outcome = match &tls {
        Some(tls) => {
            connector.with_tls(tls.for_zookeeper().map_err(Failure::Other)?).secure_connect(&cluster).await
        }
        None => connector.connect(&cluster).await,
    };
    let error = match outcome {
        Ok(client) => return Ok(client),
        Err(error) => error,
    };
    if error == Error::AuthFailed {
        return Err(ClusterError::Refused(format!(
            "ZooKeeper at {cluster} {}",
            explain_auth_failure(security)
        ))
        .into());
    }
    if let Some(tls) = tls
        && let Some(fault) = find_tls_fault(hosts, tls).await
    {
        return Err(ClusterError::Refused(fault).into());
    }
    Err(Failure::Other(error))
}

fn explain_auth_failure(security: &Security) -> String {
    match &security.zk_credentials {
        Some(path) => format!(
            "refuses the user or the password in zk-credentials={}; compare them with its JAAS file",
            text::path(path)
        ),
        None => "wants a user and a password; set zk-credentials".into(),
    }
}

/// The library keeps the errors of TLS to itself, so this shakes hands with each server once more.
async fn find_tls_fault(hosts: &[String], tls: Tls) -> Option<String> {
    let tls = Arc::new(tls);
    let mut attempts = JoinSet::new();
    for host in hosts {
        let (host, tls) = (host.clone(), tls.clone());
        attempts.spawn(timeout(TIMEOUT / 5, async move {
            Some(format!("ZooKeeper at {host} {}", tls_fault_of(&host, &tls).await?))
        }));
    }
    while let Some(attempt) = attempts.join_next().await {
        if let Ok(Ok(Some(fault))) = attempt {
            return Some(fault);
        }
    }
    None
}

/// A server that accepts the certificate then waits for a request, so for that one the caller's timeout ends this.
async fn tls_fault_of(host: &str, tls: &Tls) -> Option<String> {
    match tls.handshake(host, TcpStream::connect(host).await.ok()?).await {
        Ok(mut stream) => tls.explain(&stream.read_u8().await.err()?),
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
            Some("does not speak TLS; in the cluster's address, give its secureClientPort".into())
        }
        Err(error) => tls.explain(&error),
    }
}
