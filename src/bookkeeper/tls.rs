//! TLS to bookies and to ZooKeeper, and what its failures mean to an operator.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};
use zookeeper_client::TlsOptions;

use super::Result;
use super::secrets::SecretFile;
use crate::config::Security;

/// The files as they were at one moment.
pub struct Tls {
    connector: TlsConnector,
    ca: SecretFile,
    identity: Option<Identity>,
}

struct Identity {
    cert: SecretFile,
    key: SecretFile,
}

fn certificates(file: &SecretFile) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(file.text.as_bytes()).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => {
            Err(file.refuse("has no whole certificate; it must be PEM, from -----BEGIN CERTIFICATE----- on"))
        }
    }
}

fn client_config(ca: &SecretFile, identity: Option<&Identity>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca)? {
        roots
            .add(certificate)
            .map_err(|error| ca.refuse(&format!("has an unusable certificate ({error})")))?;
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(roots);
    let Some(Identity { cert, key }) = identity else { return Ok(builder.with_no_client_auth()) };
    let private = PrivateKeyDer::from_pem_slice(key.text.as_bytes())
        .map_err(|_| key.refuse("has no private key; it must be PEM, and have no passphrase"))?;
    builder.with_client_auth_cert(certificates(cert)?, private).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            key.refuse(&format!("is not the key of {}, in which the host's certificate must come first", cert.title))
        }
        rustls::Error::InvalidCertificate(fault) => cert.refuse(&format!(
            "cannot be used ({fault}); it must be of version 3, so sign it with an extension such as subjectAltName"
        )),
        _ => key.refuse("cannot be used; it must be ECDSA, Ed25519, or RSA of 2048 bits or more"),
    })
}

impl Tls {
    /// `None` if the settings ask for plain text.
    pub fn load(security: &Security) -> Result<Option<Tls>> {
        let Some(ca) = &security.tls_ca else { return Ok(None) };
        let ca = SecretFile::read("tls-ca", ca)?;
        let mut identity = None;
        if let (Some(cert), Some(key)) = (&security.tls_cert, &security.tls_key) {
            let cert = SecretFile::read("tls-cert", cert)?;
            identity = Some(Identity { cert, key: SecretFile::read("tls-key", key)? });
        }
        let connector = Arc::new(client_config(&ca, identity.as_ref())?).into();
        Ok(Some(Tls { connector, ca, identity }))
    }

    /// The server's certificate must be for the host in `address`. With TLS 1.3 a server that rejects ours says so
    /// only at the first read.
    pub async fn handshake(&self, address: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.connector.connect(name, stream).await
    }

    pub fn for_zookeeper(&self) -> std::result::Result<TlsOptions, zookeeper_client::Error> {
        let options = TlsOptions::new().with_pem_ca(&self.ca.text)?;
        match &self.identity {
            Some(Identity { cert, key }) => options.with_pem_identity(&cert.text, &key.text),
            None => Ok(options),
        }
    }

    /// If `error` is one of TLS, the rest of a sentence whose subject is the server.
    pub fn explain(&self, error: &io::Error) -> Option<String> {
        Some(match (error.get_ref()?.downcast_ref()?, &self.identity) {
            (
                rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::BadSignature,
                ),
                _,
            ) => {
                format!("has a certificate from another authority than {}", self.ca.title)
            }
            (rustls::Error::InvalidCertificate(CertificateError::Other(fault)), _) => format!(
                "has a certificate that cannot be accepted ({fault}); it must be of version 3, signed by {}, and no \
                 authority itself",
                self.ca.title
            ),
            (rustls::Error::InvalidCertificate(fault), _) => {
                format!("has a certificate that cannot be accepted: {fault}")
            }
            (rustls::Error::AlertReceived(alert), Some(Identity { cert, .. })) => format!(
                "refuses {} ({alert:?}); check that it has not expired, that its extendedKeyUsage allows clientAuth, \
                 and that the server trusts its authority",
                cert.title
            ),
            (rustls::Error::AlertReceived(alert), None) => {
                format!("refuses a client with no certificate ({alert:?}); set tls-cert and tls-key")
            }
            (other, _) => format!("fails in TLS ({other})"),
        })
    }
}
