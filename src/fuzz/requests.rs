//! The targets for what users, commands and the kernel send.

use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rng_for;
use crate::catalog::Acl;
use crate::cli::parse_time;
use crate::config::{ConfigFile, LogTo, NameKind, Settings, Sources, Tree};
use crate::fs::stream::protocol::{PathRequest, Request, Response};
use crate::ids::Time;
use crate::report::parse_control;
use crate::{mount_table, text};

/// A message survives a round trip, and the variants that were released keep their numbers.
pub fn ioctl(bytes: &[u8]) {
    check_message::<Request>(
        bytes,
        &["Info", "Earlier", "Find", "Read", "Seal", "Fence", "Retire", "Cursors", "Cursor"],
    );
    check_message::<PathRequest>(bytes, &[]);
    check_message::<Response>(
        bytes,
        &["Failed", "Ledgers", "Found", "Entries", "Missing", "End", "Cursor", "Cursors"],
    );
}

fn check_message<T: Debug + Serialize + DeserializeOwned>(bytes: &[u8], released_variants: &[&str]) {
    let Ok(message) = postcard::from_bytes::<T>(bytes) else { return };
    let shown = format!("{message:?}");
    let encoded = postcard::to_stdvec(&message).unwrap();
    assert_eq!(format!("{:?}", postcard::from_bytes::<T>(&encoded).unwrap()), shown);
    if let Some(variant) = released_variants.get(usize::from(bytes[0])) {
        assert_eq!(shown.split([' ', '(']).next(), Some(*variant));
    }
}

/// An ACL survives a round trip, and a `chmod` sets exactly the rights that its mode then shows.
pub fn acl(bytes: &[u8]) {
    let Some(acl) = Acl::decode(bytes) else { return };
    assert_eq!(*acl.encode(), *bytes);
    assert_eq!(acl.with_mode(acl.set_in(0)), acl);
    let mode = rng_for(bytes).u16(..0o1000);
    assert_eq!(acl.with_mode(mode).set_in(0o7777), 0o7000 | mode);
}

/// No line is passed over but blank ones and comments, and a command can name any file.
pub fn control(bytes: &[u8]) {
    if let Ok(commands) = parse_control(bytes) {
        let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        assert_eq!(commands.len(), lines.filter(|line| !matches!(line, [] | [b'#', ..])).count());
    }
    if !bytes.is_empty() {
        let line = format!("seal {}", text::escape(bytes));
        assert_eq!(format!("{:?}", parse_control(line.as_bytes()).unwrap()), format!("[Seal({bytes:?})]"));
    }
}

fn settings_from_file(bytes: &[u8]) -> Option<Settings> {
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::from_bytes("fuzz.toml".into(), bytes).ok()?);
    sources.settings().ok()
}

struct OnlyDirectories;

impl Tree for OnlyDirectories {
    fn kind_of(&self, path: &str) -> Option<NameKind> {
        (!path.contains('/')).then_some(NameKind::Directory)
    }

    fn sample(&self) -> Vec<(Vec<u8>, NameKind)> {
        Vec::new()
    }
}

/// Any value that has no quote comes through `-o` whole, if it is in quotes.
fn check_quoted_option(value: &str) {
    let mut sources = Sources::default();
    sources.add_options(&format!("noexec,context=\"{value}\",exec")).unwrap();
    assert_eq!(sources.generic.contexts, [format!("context=\"{value}\"")]);
    assert!(!sources.generic.no_exec);
}

/// Settings that are shown read back as themselves, and a file means the same in UTF-16.
pub fn settings(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    check_quoted_option(&text.replace('"', ""));
    let mut options = Sources::default();
    // `config=` would read whichever file the fuzzer names.
    if !text.contains("config") {
        let _ = options.add_options(&text);
    }
    let as_table = |settings: &Settings| settings.to_toml().parse::<toml::Table>().unwrap();
    for settings in [options.settings().ok(), settings_from_file(bytes)].into_iter().flatten() {
        settings.policy_for(|| bytes.to_vec());
        for doubt in settings.doubts(&OnlyDirectories, &[Path::new("/var/log"), Path::new("/a")]) {
            assert!(!doubt.to_string().contains(char::is_control), "{doubt:?}");
        }
        if can_be_shown_exactly(&settings) {
            let again =
                settings_from_file(settings.to_toml().as_bytes()).expect("shown settings were refused");
            assert_eq!(as_table(&again), as_table(&settings));
        }
    }

    let marked = format!("\u{feff}{text}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shown = |bytes: &[u8]| settings_from_file(bytes).map(|settings| settings.to_toml());
    assert_eq!(shown(&utf16), shown(marked.as_bytes()));
}

/// Ratios are shown to nine digits, sizes are read through a float, and values are trimmed.
fn can_be_shown_exactly(settings: &Settings) -> bool {
    let sizes =
        [settings.capacity, settings.compaction_rate, Some(settings.read_cache), Some(settings.min_free(0))];
    let mut paths: Vec<_> =
        settings.ledger_dirs.iter().chain(&settings.index_dir).chain(&settings.journal_dir).collect();
    if let LogTo::File(path) = &settings.log_to {
        paths.push(path);
    }
    settings.full_threshold >= 1e-9
        && sizes.into_iter().flatten().all(|size| size <= 1 << f64::MANTISSA_DIGITS)
        && !paths.iter().any(|path| path.to_string_lossy().ends_with(char::is_whitespace))
}

/// A moment means the same in whichever zone it is written.
pub fn time(bytes: &[u8]) {
    let _ = parse_time(&String::from_utf8_lossy(bytes));

    let mut rng = rng_for(bytes);
    let second = i64::from(rng.u32(..));
    let expected = Ok((Time(second * 1_000_000_000), None));
    assert_eq!(parse_time(&format!("@{second}")), expected);

    let offset_minutes = rng.i64(-14 * 60..=14 * 60);
    let sign = if offset_minutes < 0 { '-' } else { '+' };
    let offset = format!("{sign}{:02}:{:02}", offset_minutes.abs() / 60, offset_minutes.abs() % 60);
    let as_if_utc = jiff::Timestamp::from_second(second + offset_minutes * 60).unwrap().to_string();
    let local = as_if_utc.trim_end_matches('Z');
    assert_eq!(parse_time(&format!("{local}{offset}")), expected);
    assert_eq!(parse_time(&format!("{} {offset}", local.replace('T', " "))), expected);
    let civil: jiff::civil::DateTime = local.parse().unwrap();
    for layout in
        ["%a %b %e %T ZONE %Y", "%a, %d %b %Y %T ZONE", "[%d/%b/%Y:%T ZONE]", "%Y/%m/%d %I:%M:%S %p ZONE"]
    {
        let pasted = civil.strftime(layout).to_string().replace("ZONE", &offset.replace(':', ""));
        assert_eq!(parse_time(&pasted), expected, "{pasted}");
    }
}

/// Any name is shown as one printable word, which leads back to it.
pub fn name(bytes: &[u8]) {
    let word = text::escape(bytes);
    assert!(!word.contains(|c: char| c.is_whitespace() || c.is_control() || c == '"'), "{word:?}");
    assert_eq!(text::unescape(word.as_bytes()), bytes);
    if !bytes.windows(2).any(|pair| pair == b"\\x") {
        assert_eq!(text::unescape(bytes), bytes);
    }
}

/// A mount is found with its paths, whatever characters those have and whatever line comes before.
pub fn mountinfo(bytes: &[u8]) {
    let path = format!("/{}", String::from_utf8_lossy(bytes));
    let mut escaped = String::new();
    for c in path.chars() {
        match c {
            ' ' | '\t' | '\n' | '\\' => escaped += &format!("\\{:03o}", c as u32),
            _ => escaped.push(c),
        }
    }
    let line = format!("\n30 1 0:45 / /mnt{escaped} rw shared:7 - fuse.bookiefs {escaped} rw\n");
    let mount = mount_table::parse(&[bytes, line.as_bytes()].concat()).pop().unwrap();
    let text_of = |path: &Path| path.as_os_str().as_bytes().to_vec();
    assert_eq!(text_of(&mount.mountpoint), format!("/mnt{path}").as_bytes());
    assert_eq!(text_of(&mount.source), path.as_bytes());
}
