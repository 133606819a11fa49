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
use super::{ClusterError, Result, TIMEOUT};
use crate::config::Security;
use crate::text;

/// Returns the library's own error if nothing shows that the fault is with the settings or their files.
pub async fn connect(hosts: &[String], security: &Security) -> Result<std::result::Result<Client, Error>> {
    let tls = Tls::load(security)?;
    let login = security.zk_credentials.as_deref().map(Login::read).transpose()?;
    let cluster = hosts.join(",");
    let mut connector = Client::connector()
        .with_session_timeout(4 * TIMEOUT)
        .with_connection_timeout(TIMEOUT / 2)
        .with_fail_eagerly();
    if let Some(Login { user, password }) = login {
        connector = connector.with_sasl(SaslOptions::digest_md5(user, password));
    }
    let outcome = match &tls {
        Some(tls) => async { connector.with_tls(tls.for_zookeeper()?).secure_connect(&cluster).await }.await,
        None => connector.connect(&cluster).await,
    };
    let refusal = match (&outcome, tls) {
        (Err(Error::AuthFailed), _) => {
            Some(format!("ZooKeeper at {cluster} {}", explain_auth_failure(security)))
        }
        (Err(_), Some(tls)) => find_tls_fault(hosts, tls).await,
        _ => None,
    };
    refusal.map_or(Ok(outcome), |why| Err(ClusterError::Refused(why)))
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

/// If all is well this does not return, as the server waits for a request.
async fn tls_fault_of(host: &str, tls: &Tls) -> Option<String> {
    match tls.handshake(host, TcpStream::connect(host).await.ok()?).await {
        Ok(mut stream) => tls.explain(&stream.read_u8().await.err()?),
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
            Some("does not speak TLS; in the cluster's address, give its secureClientPort".into())
        }
        Err(error) => tls.explain(&error),
    }
}
