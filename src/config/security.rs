//! The files with which a host proves itself to a secured cluster, and checks that cluster.
//!
//! Settings hold only paths. So no report, log or cookie can have a secret, and a file can be replaced at any time.

use std::path::PathBuf;

use super::{BadSetting, Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    /// The authorities that the servers' certificates must come from. With it, every connection uses TLS.
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// It has the line `user:password`.
    pub zk_credentials: Option<PathBuf>,
}

impl Security {
    /// The settings that are given, by name.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let all = [
            ("tls-ca", &self.tls_ca),
            ("tls-cert", &self.tls_cert),
            ("tls-key", &self.tls_key),
            ("zk-credentials", &self.zk_credentials),
        ];
        all.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?)))
    }
}

impl Settings {
    pub(super) fn validate_security(&self) -> Result<(), BadSetting> {
        let Security { tls_ca, tls_cert, tls_key, .. } = &self.security;
        if tls_cert.is_some() != tls_key.is_some() {
            return Err(BadSetting(
                "tls-cert and tls-key go together; give both, even if they are one file".into(),
            ));
        }
        if tls_cert.is_some() && tls_ca.is_none() {
            return Err(BadSetting(
                "tls-cert needs tls-ca, the authority that has signed the servers' certificates; add it"
                    .into(),
            ));
        }
        Ok(())
    }
}
