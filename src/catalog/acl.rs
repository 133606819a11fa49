//! POSIX ACLs, in the encoding in which the kernel passes them as extended attributes.
//!
//! The owner's, the mask's and the others' rights in an access ACL are those of its file's mode. They are
//! taken from there whenever the ACL is read, so a `chmod` changes one row, and the two cannot disagree.

use std::fmt;

const VERSION: [u8; 4] = 2u32.to_le_bytes();

// Whom an entry is for.
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

const ALL_RIGHTS: u16 = 0o7;
const PERMISSION_BITS: u16 = 0o777;

#[derive(Clone, Debug, PartialEq)]
pub struct Acl(Vec<Entry>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    kind: u16,
    rights: u16,
    /// It means something only for a `USER` or a `GROUP`.
    id: u32,
}

/// As `setfacl` takes it.
impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let show = |entry: &Entry| {
            let whom = match entry.kind {
                OWNER => "u:".into(),
                USER => format!("u:{}", entry.id),
                OWNING_GROUP => "g:".into(),
                GROUP => format!("g:{}", entry.id),
                MASK => "m:".into(),
                _ => "o:".into(),
            };
            let letter = |(bit, letter)| if entry.rights & bit == 0 { '-' } else { letter };
            format!("{whom}:{}", String::from_iter([(4, 'r'), (2, 'w'), (1, 'x')].map(letter)))
        };
        out.write_str(&self.0.iter().map(show).collect::<Vec<_>>().join(","))
    }
}

impl Acl {
    /// `None` unless it has each entry that an ACL needs, once.
    pub fn decode(bytes: &[u8]) -> Option<Acl> {
        let (entries, []) = bytes.strip_prefix(&VERSION)?.as_chunks::<8>() else { return None };
        let decode_entry = |bytes: &[u8; 8]| {
            let word = u64::from_le_bytes(*bytes);
            Entry { kind: word as u16, rights: (word >> 16) as u16, id: (word >> 32) as u32 }
        };
        let acl = Acl(entries.iter().map(decode_entry).collect());
        let named = acl.count(USER) + acl.count(GROUP);
        let is_whole = [OWNER, OWNING_GROUP, OTHERS].map(|kind| acl.count(kind)) == [1; 3]
            && (usize::from(named > 0)..=1).contains(&acl.count(MASK))
            && acl.0.len() == 3 + named + acl.count(MASK);
        (is_whole && acl.0.iter().all(|entry| entry.rights <= ALL_RIGHTS)).then_some(acl)
    }

    pub fn encode(&self) -> Box<[u8]> {
        let mut bytes = VERSION.to_vec();
        for entry in &self.0 {
            bytes.extend(entry.kind.to_le_bytes());
            bytes.extend(entry.rights.to_le_bytes());
            bytes.extend(entry.id.to_le_bytes());
        }
        bytes.into()
    }

    fn count(&self, kind: u16) -> usize {
        self.0.iter().filter(|entry| entry.kind == kind).count()
    }

    /// Whether it says more than a mode can.
    pub fn is_extended(&self) -> bool {
        self.count(MASK) > 0
    }

    /// Where in a mode the rights of this kind of entry are, if they are there.
    fn shift_in_mode(&self, kind: u16) -> Option<u16> {
        match kind {
            OWNER => Some(6),
            MASK => Some(3),
            OWNING_GROUP if !self.is_extended() => Some(3),
            OTHERS => Some(0),
            _ => None,
        }
    }

    /// `mode`, with the permission bits that this ACL has.
    pub fn set_in(&self, mode: u16) -> u16 {
        let bits = self.0.iter().filter_map(|entry| Some(entry.rights << self.shift_in_mode(entry.kind)?));
        mode & !PERMISSION_BITS | bits.sum::<u16>()
    }

    /// The ACL as a `chmod` to `mode` leaves it.
    pub fn with_mode(&self, mode: u16) -> Acl {
        let adjust = |entry: &Entry| match self.shift_in_mode(entry.kind) {
            Some(shift) => Entry { rights: mode >> shift & ALL_RIGHTS, ..*entry },
            None => *entry,
        };
        Acl(self.0.iter().map(adjust).collect())
    }

    /// Whether a user who does not own the file has `right`, which is a bit of a mode's last digit.
    pub fn grants(&self, right: u16, uid: u32, owning_group: u32, is_in_group: impl Fn(u32) -> bool) -> bool {
        let has_right = |entry: &Entry| entry.rights & right != 0;
        let of_kind = |kind| self.0.iter().filter(move |entry| entry.kind == kind);
        let mut applying: Vec<_> = of_kind(USER).filter(|entry| entry.id == uid).collect();
        if applying.is_empty() {
            applying.extend(of_kind(OWNING_GROUP).filter(|_| is_in_group(owning_group)));
            applying.extend(of_kind(GROUP).filter(|entry| is_in_group(entry.id)));
        }
        if applying.is_empty() {
            return of_kind(OTHERS).all(has_right);
        }
        applying.into_iter().any(has_right) && of_kind(MASK).all(has_right)
    }

    /// The owner may read and write, and so may one other user.
    #[cfg(test)]
    pub fn for_one_user(uid: u32) -> Acl {
        let entries = [(OWNER, 6, 0), (USER, 6, uid), (OWNING_GROUP, 0, 0), (MASK, 6, 0), (OTHERS, 0, 0)];
        Acl(entries.map(|(kind, rights, id)| Entry { kind, rights, id }).into())
    }
}
