//! What a release has stored opens in every later one. `tests/stores/make.sh` made the archives.

use crate::fixture::*;

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores");

/// One for each format, of a `store` or a `volume`.
pub fn archives(kind: &str) -> impl Iterator<Item = String> {
    [1, 2].into_iter().map(move |format| format!("{STORES}/{kind}-{format}.tar.gz"))
}

/// For an archive that has been unpacked.
pub fn assert_opens_whole(s: &Scratch, options: &str) {
    let expected = s.sh("cat expected");
    let describe = format!("{STORES}/describe.sh");
    s.sh(&format!("bookiefs check store -o \"{options}\"; bookiefs export store out -o \"{options}\""));
    // The archives grow older than a history is kept by default.
    let options = &format!("{options},history-max-age=100y");
    for more in ["ro", "", "compression=lz4"] {
        s.mount(&format!("{options},{more}"));
        assert_eq!(s.sh(&describe), expected);
        s.sh("diff -r --no-dereference -x .bookie -x 'fifo*' -x 'special-*' out m");
        s.sh("bookiefs grep -hr live m | sort | cmp - <(grep -ahr live out | sort); bookiefs read m > /dev/null");
        s.unmount();
    }
    s.mount(options);
    assert_eq!(
        s.sh("echo more >> m/rotated; bookiefs gc m > /dev/null; cat m/rotated"),
        "live -journal\nmore"
    );
    s.fails("echo more >> m/sealed", "not permitted");
    s.sh("bookiefs unmount m; bookiefs check store");
}

#[test]
fn a_store_of_each_released_format_opens_whole() {
    for archive in archives("store") {
        let s = scratch!("root", "jq", "getfattr");
        s.sh(&format!("tar xf {archive}"));
        assert_opens_whole(&s, "");
    }
}
