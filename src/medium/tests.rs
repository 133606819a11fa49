//! How a local store's cookies and features come through upgrades, crashes and other versions.

use std::collections::BTreeMap;
use std::fs;
use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::cookie::{self, Cookie};
use super::{Intent, Kind, Layout, Medium, UnmountedStore, open};
use crate::config::{Settings, Sources};
use crate::error::Result;
use crate::format::{Feature, Features, Need, Tag};

fn settings(options: &str) -> Settings {
    let mut sources = Sources::default();
    sources.add_options(options).unwrap();
    sources.settings().unwrap()
}

fn mount(store: &TempDir, options: &str) -> Result<Arc<dyn Medium>> {
    let settings = settings(options);
    let mut layout = Layout::inspect(store.path(), &settings)?;
    let medium =
        open(&mut layout, &settings, if settings.read_only { Intent::Follow } else { Intent::Mount })?;
    if layout.is_new() {
        layout.finish()?;
    }
    Ok(medium)
}

fn new_store() -> TempDir {
    let store = tempfile::tempdir().unwrap();
    mount(&store, "").unwrap();
    store
}

/// A list of one feature that this bookiefs does not know.
fn future(need: Need) -> Features {
    let mut features = Features::default();
    features.add(Feature { name: "future".into(), tag: Tag { number: 999, need } });
    features
}

/// Every file and directory below `dir`, with the bytes of each file.
fn tree(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(tree(&path));
        }
        found.insert(path.clone(), fs::read(path).ok());
    }
    found
}

fn cookie_text(dir: &Path) -> String {
    fs::read_to_string(dir.join(cookie::NAME)).unwrap()
}

/// Changes a cookie's text as another version might, and gives it the right checksum.
fn edit_cookie(dir: &Path, edit: impl FnOnce(&str) -> String) {
    let text = cookie_text(dir);
    let (body, _) = text.rsplit_once("# crc32c").unwrap();
    fs::write(dir.join(cookie::NAME), cookie::with_checksum(&edit(body))).unwrap();
}

#[test]
fn cookies_of_format_1_are_written_back_byte_for_byte() {
    const ID: &str = "0f0e0d0c-0b0a-4908-8706-050403020100";
    let head = format!("format = 1\nstore = \"{ID}\"\nid = \"{ID}\"\n");
    let dirs = format!("\n[[dir]]\nrole = \"index\"\nid = \"{ID}\"\npath = \"index\"\n");
    let volume = "\n[volume]\ncluster = \"zk://zk1:2181/ledgers\"\nname = \"web1\"\n";
    for body in [
        format!("{head}role = \"ledger\"\n"),
        format!("{head}{dirs}{dirs}"),
        format!("{head}unfinished = true\n{volume}{dirs}"),
        format!("{head}{volume}id = \"{ID}\"\n{dirs}"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let released = cookie::with_checksum(&body);
        Cookie::decode(dir.path(), released.as_bytes()).unwrap().write(dir.path()).unwrap();
        assert_eq!(cookie_text(dir.path()), released);
    }
}

#[test]
fn the_first_feature_changes_the_stores_cookie_and_nothing_else() {
    let store = new_store();
    let path = store.path().join(cookie::NAME);
    let mut before = tree(store.path());
    let medium = mount(&store, "").unwrap();
    assert!(medium.features().unwrap().is_empty());
    assert_eq!(tree(store.path()), before);
    assert!(cookie_text(store.path()).starts_with("format = 1\n"));

    medium.set_features(&future(Need::Ignorable)).unwrap();
    assert_eq!(medium.features().unwrap(), future(Need::Ignorable));
    // The first release refuses a store by this line.
    assert!(cookie_text(store.path()).starts_with("format = 2\n"));
    before.insert(path.clone(), fs::read(path).ok());
    assert_eq!(tree(store.path()), before);
    drop(medium);
    assert_eq!(mount(&store, "").unwrap().features().unwrap(), future(Need::Ignorable));
}

#[test]
fn a_feature_that_is_listed_while_a_store_is_made_stays_listed() {
    let store = tempfile::tempdir().unwrap();
    let mut layout = Layout::inspect(store.path(), &settings("")).unwrap();
    open(&mut layout, &settings(""), Intent::Mount).unwrap().set_features(&future(Need::Ignorable)).unwrap();
    layout.finish().unwrap();
    assert_eq!(mount(&store, "ro").unwrap().features().unwrap(), future(Need::Ignorable));
}

#[test]
fn a_directory_is_recognised_whatever_the_format_of_its_cookie() {
    let store = new_store();
    let ledgers = store.path().join("ledgers");
    edit_cookie(&ledgers, |body| body.replace("format = 1", "format = 2") + "tier = \"cold\"\n");
    let before = tree(store.path());
    mount(&store, "").unwrap();
    assert!(
        UnmountedStore::open(store.path(), &settings(""), Intent::Inspect).unwrap().bad_cookies().is_empty()
    );
    assert_eq!(tree(store.path()), before);

    edit_cookie(&ledgers, |body| body.replace("\"ledger\"", "\"journal\""));
    assert!(mount(&store, "").err().unwrap().to_string().contains("is not this store's ledger directory"));
}

#[test]
fn fields_that_a_newer_version_added_outlast_a_rewrite() {
    let store = new_store();
    edit_cookie(store.path(), |body| {
        let body = body.replace("format = 1\n", "format = 1\nowner = \"ops\"\n");
        body.replace("path = \"ledgers\"\n", "path = \"ledgers\"\ntier = \"cold\"\n")
            + "\n[mirror]\nlag = 5\n"
    });
    let more = format!("ledger-dirs={}", store.path().join("more").display());
    mount(&store, &more).unwrap().set_features(&future(Need::Ignorable)).unwrap();
    let text = cookie_text(store.path());
    for kept in
        ["owner = \"ops\"\n", "path = \"ledgers\"\ntier = \"cold\"\n", "[mirror]\nlag = 5\n", "\"more\""]
    {
        assert!(text.contains(kept), "{kept} is not in {text}");
    }
    assert_eq!(mount(&store, "").unwrap().features().unwrap(), future(Need::Ignorable));
}

#[test]
fn an_unknown_feature_is_refused_by_name_as_far_as_it_is_needed_and_nothing_changes() {
    for (need, can_read) in [(Need::Read, false), (Need::Write, true)] {
        let store = new_store();
        mount(&store, "").unwrap().set_features(&future(need)).unwrap();
        // An open for writing would make the first again, and remove the second.
        fs::remove_dir_all(store.path().join("index")).unwrap();
        fs::write(store.path().join(cookie::DRAFT), "").unwrap();
        let before = tree(store.path());
        let unmounted = |intent| UnmountedStore::open(store.path(), &settings(""), intent).map(drop);
        for (outcome, is_allowed) in [
            (mount(&store, "").map(drop), false),
            (mount(&store, "ro").map(drop), can_read),
            (unmounted(Intent::Repair), false),
            (unmounted(Intent::Inspect), can_read),
        ] {
            match outcome {
                Ok(()) => assert!(is_allowed),
                Err(error) => assert!(!is_allowed && error.to_string().contains("\"future\""), "{error}"),
            }
        }
        assert_eq!(tree(store.path()), before);
    }
}

#[test]
fn a_store_that_is_only_read_cannot_be_upgraded() {
    let store = new_store();
    let before = tree(store.path());
    assert!(mount(&store, "ro").unwrap().set_features(&future(Need::Ignorable)).is_err());
    assert_eq!(tree(store.path()), before);
}

#[test]
fn a_crash_before_an_upgrades_rename_leaves_the_old_store_and_the_next_mount_clears_the_draft() {
    let store = new_store();
    let before = tree(store.path());
    let old = cookie_text(store.path());
    mount(&store, "").unwrap().set_features(&future(Need::Read)).unwrap();
    let new = cookie_text(store.path());
    fs::write(store.path().join(cookie::NAME), old).unwrap();
    for written in [0, new.len() / 2, new.len()] {
        fs::write(store.path().join(cookie::DRAFT), &new[..written]).unwrap();
        assert!(mount(&store, "ro").unwrap().features().unwrap().is_empty());
        assert!(mount(&store, "").unwrap().features().unwrap().is_empty());
        assert_eq!(tree(store.path()), before);
    }
}

#[test]
fn an_upgrade_that_finds_no_room_changes_nothing_and_can_be_tried_again() {
    let store = new_store();
    let before = tree(store.path());
    let medium = mount(&store, "").unwrap();
    // Every write to this device gives ENOSPC.
    std::os::unix::fs::symlink("/dev/full", store.path().join(cookie::DRAFT)).unwrap();
    assert!(medium.set_features(&future(Need::Ignorable)).unwrap_err().is_no_space());
    assert!(medium.features().unwrap().is_empty());
    assert!(fs::symlink_metadata(store.path().join(cookie::DRAFT)).is_err());
    assert_eq!(tree(store.path()), before);

    medium.set_features(&future(Need::Ignorable)).unwrap();
    assert_eq!(medium.features().unwrap(), future(Need::Ignorable));
}

#[test]
fn a_repair_claims_no_directory_until_all_has_been_read() {
    let store = new_store();
    fs::remove_file(store.path().join(cookie::NAME)).unwrap();
    fs::remove_dir_all(store.path().join("journal")).unwrap();
    let before = tree(store.path());
    let unmounted = UnmountedStore::open(store.path(), &settings(""), Intent::Repair).unwrap();
    assert_eq!(unmounted.bad_cookies().len(), 2);
    assert_eq!(tree(store.path()), before);

    drop(unmounted.begin_repair(&settings(""), Features::default()).unwrap());
    mount(&store, "").unwrap();
}

#[test]
fn a_segment_that_was_set_aside_keeps_its_bytes_when_it_is_recycled() {
    let store = new_store();
    let medium = mount(&store, "").unwrap();
    let log = Kind::EntryLog.id(1);
    medium.create(log).unwrap().append_at(0, &[IoSlice::new(b"evidence")]).unwrap();
    let copy = medium.set_aside(log).unwrap();
    medium.recycle(log, Kind::SpareLog.id(1)).unwrap().append_at(0, &[IoSlice::new(b"new")]).unwrap();
    assert_eq!(medium.list().unwrap(), [Kind::SpareLog.id(1)]);
    assert_eq!(fs::read(copy).unwrap(), b"evidence");
}
