//! Reads the files that the security settings name. That is done anew for each connection, so a renewed
//! certificate or a changed password needs no remount. No message has any of a file's content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{ClusterError, Result};
use crate::text::{self, MIB};

/// Several times the bundle of all public authorities.
const MAX_FILE: u64 = 4 * MIB;

/// A file's text, and where it came from.
pub struct SecretFile {
    /// Such as `tls-key=/etc/bookiefs/host.key`.
    pub title: String,
    pub text: String,
}

/// A user of ZooKeeper.
pub struct Login {
    pub user: String,
    pub password: String,
}

impl SecretFile {
    pub fn read(setting: &str, path: &Path) -> Result<SecretFile> {
        let title = format!("{setting}={}", text::path(path));
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
        read.map_err(|error| ClusterError::Refused(format!("cannot read {title}: {error}")))?;
        let file = SecretFile { title, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() };
        if bytes.len() as u64 > MAX_FILE {
            return Err(file.refuse(&format!("is over {}; name the right file", text::size(MAX_FILE))));
        }
        Ok(file)
    }

    /// `fault` completes a sentence whose subject is the file.
    pub fn refuse(&self, fault: &str) -> ClusterError {
        ClusterError::Refused(format!("{} {fault}", self.title))
    }
}

impl Login {
    pub fn read(path: &Path) -> Result<Login> {
        let file = SecretFile::read("zk-credentials", path)?;
        Login::parse(&file.text).ok_or_else(|| file.refuse("must have one line, such as web1:PASSWORD"))
    }

    pub fn parse(text: &str) -> Option<Login> {
        let (user, password) = text.trim().split_once(':')?;
        let is_word = |word: &str| !word.is_empty() && !word.contains(char::is_control);
        (is_word(user) && is_word(password)).then(|| Login { user: user.into(), password: password.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_one_line_however_that_ends() {
        let parse = |text| Login::parse(text).map(|login| [login.user, login.password]);
        for text in ["web1:a: b", "web1:a: b\n", "\r\nweb1:a: b \r\n\r\n"] {
            assert_eq!(parse(text).unwrap(), ["web1", "a: b"]);
        }
        for text in ["", "secret", "web1:", ":secret", "web1\nsec:ret", "web1:a\nweb2:b"] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }
}
