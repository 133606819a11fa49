//! Records in words.

use std::cell::RefCell;
use std::collections::BTreeMap;

use nix::unistd::User;

use crate::cli::time::show_to_the_second;
use crate::history::{Author, Event, File, Importance, Record, RecordedPath};
use crate::text;

pub struct Words {
    /// Absent for an export, whose uids may be those of another host.
    user_names: Option<RefCell<BTreeMap<u32, Option<String>>>>,
}

fn show(path: &RecordedPath) -> String {
    text::escape(&path.bytes())
}

impl Words {
    pub fn new(names_users: bool) -> Words {
        Words { user_names: names_users.then(RefCell::default) }
    }

    /// One line that cannot drive a terminal, whatever the history holds.
    pub fn sentence(&self, record: &Record) -> String {
        let what = match &record.file {
            Some(file) => about_file(&record.event, file),
            None => about_store(&record.event),
        };
        let sentence = format!("{}  {what}{}", show_to_the_second(record.time), self.by(&record.author));
        text::printable(sentence.as_bytes())
    }

    /// Who did it and when, to follow a verb.
    pub fn by_and_when(&self, record: &Record) -> String {
        text::printable(
            format!("at {}{}", show_to_the_second(record.time), self.by(&record.author)).as_bytes(),
        )
    }

    fn by(&self, author: &Author) -> String {
        match author {
            Author { cause: Some(cause), .. } => format!(", because of {cause}"),
            Author { uid: Some(uid), pid: Some(pid), program: Some(program), .. } => {
                format!(", by {} with {program} (pid {pid})", self.user(*uid))
            }
            Author { uid: Some(uid), .. } => format!(", by {}", self.user(*uid)),
            _ => String::new(),
        }
    }

    pub fn user(&self, uid: u32) -> String {
        let look_up = || User::from_uid(uid.into()).ok().flatten().map(|user| user.name);
        let name = self
            .user_names
            .as_ref()
            .and_then(|names| names.borrow_mut().entry(uid).or_insert_with(look_up).clone());
        match name {
            Some(name) => format!("{name} (uid {uid})"),
            None => format!("uid {uid}"),
        }
    }
}

fn about_file(event: &Event, file: &File) -> String {
    let path = show(&file.path);
    let subject = match (file.ledger, file.size, &file.kind) {
        (Some(id), Some(size), _) => format!("{path} (ledger {id}, {})", text::size(size)),
        (Some(id), None, _) => format!("{path} (ledger {id})"),
        (None, _, Some(kind)) => format!("the {kind} {path}"),
        (None, _, None) => path,
    };
    match event {
        Event::Create => format!("created {subject}"),
        Event::Link { to } => format!("linked {subject} as {}", show(to)),
        Event::Rename { to } => format!("renamed {subject} to {}", show(to)),
        Event::Unlink { remains } => format!("unlinked {subject}, which is still at {}", show(remains)),
        Event::Delete => format!("deleted {subject}"),
        Event::Retire { to, .. } => format!("retired {subject} to {}", show(to)),
        Event::Roll { to, .. } => format!("rolled {subject} to {}", show(to)),
        Event::Seal => format!("sealed {subject}"),
        Event::Unprotect { reason } => format!("lifted min-age from {subject}, saying {reason:?}"),
        Event::Chown { old, new } => format!("changed the owner of {subject} from {old} to {new}"),
        Event::Chmod { old, new } => format!("changed the mode of {subject} from {old} to {new}"),
        Event::Acl { acl, old, new } => format!("changed the {acl} ACL of {subject} from {old} to {new}"),
        Event::Digest { prefix, .. } => {
            format!(
                "hashed {subject}: its first {} bytes have the SHA-256 {}",
                prefix.length,
                hex::encode(prefix.sha256)
            )
        }
        Event::Lost { start, end } => {
            format!("found bytes {start} to {} of {subject} lost", end.saturating_sub(1))
        }
        _ => format!("did something to {subject} that only --json can show"),
    }
}

fn about_store(event: &Event) -> String {
    match event {
        Event::Segment { previous: None, .. } => "began the history".into(),
        Event::Segment { .. } => "began a new segment of the history".into(),
        Event::Trim { dropped } => format!("dropped segment {dropped}, the oldest of the history"),
        Event::Attest { files, .. } => format!("made a receipt for {files} files"),
        Event::Folding { up_to } => {
            let which = match up_to {
                Importance::Ordinary => "changes to files that are neither protected nor attested",
                Importance::Important => "changes to protected and attested files too",
                Importance::Vital => "even deletions of attested files",
            };
            format!("from here on, only counted: {which}")
        }
        Event::Folded { first, counts, .. } => {
            let counts: Vec<_> = counts.iter().map(|(event, count)| format!("{count} {event}")).collect();
            format!("counted since {}: {}", show_to_the_second(*first), counts.join(", "))
        }
        Event::Setting { name, old, new } => format!("changed {name} from {old:?} to {new:?}"),
        Event::TrustClock => "trusted the clock".into(),
        Event::Mount { host, mountpoint } => format!("mounted the store at {mountpoint} on {host}"),
        Event::Takeover { host, why } => format!("took over on {host} {why}"),
        Event::Repair { findings, lost_records } => {
            let lost = if *lost_records { "; earlier records may be lost" } else { "" };
            format!("repaired the store after {findings} findings{lost}")
        }
        _ => "did something that only --json can show".into(),
    }
}
