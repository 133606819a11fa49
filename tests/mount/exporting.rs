//! `export`, at the limits of what a mount takes.

use crate::fixture::*;

#[test]
fn times_at_the_ends_of_the_range_are_exported_as_the_mount_shows_them() {
    let s = scratch!("root");
    s.mount("");
    s.sh("for time in 1099511627776 9223372036 9223372036854775807 -1.5 -9223372036 -1099511627776 \
              -9223372036854775807 -9223372036854775808; do
              touch -d @$time m/at$time
          done");
    assert_eq!(s.status()["worker_deaths"], 0);
    s.sh("bookiefs unmount m; bookiefs export store out; bookiefs mount store m");
    let times = |dir: &str| s.sh(&format!("cd {dir}; stat -c '%n %.9X %.9Y' at*"));
    assert_eq!(times("out"), times("m"));
    assert_eq!(s.sh("stat -c %Y out/at1099511627776"), "9223372036");
}

#[test]
fn a_tree_deeper_than_path_max_is_exported_whole() {
    let s = scratch!("root");
    s.mount("");
    let descend = "name=$(printf %0255d 0); for n in {1..40}; do mkdir -p $name; cd -P $name; done";
    s.sh(&format!(
        "echo top >> m/top; cd m; {descend}; echo deep >> file; ln $D/m/top hard; ln file second; ln -s file soft
         mkfifo fifo; chown 7:8 file; chmod 640 file; touch -d @86400 file ."
    ));
    let list = |dir: &str| {
        s.sh(&format!(
            "cd {dir}; find [0t]* -printf '%d %f %y %m %U:%G %T@ %l\\n' ! -type d -printf '%n %f\\n' | sort"
        ))
    };
    let expected = list("m");
    s.sh("bookiefs unmount m; bookiefs export store out");
    assert_eq!(list("out"), expected);
    assert_eq!(s.sh(&format!("cd out; {descend}; cat soft hard")), "deep\ntop");
}
