//! No change of names sheds a rule's protection, and only an operator can lift it.

use crate::fixture::*;

const AUDIT: &str = "
on-truncate = 'retire'
on-overwrite = 'append'
retired-max-age = '10ms'
max-age = '1s'
[[rule]]
path = 'audit/'
min-age = '365d'
on-truncate = 'refuse'
on-overwrite = 'refuse'
[[rule]]
path = 'kept/'
min-age = '365d'
[[rule]]
path = '*.roll'
roll-size = 1";

#[test]
fn a_file_with_several_names_is_under_the_strictest_of_their_rules() {
    let s = scratch!();
    s.mount_with_config(AUDIT);
    s.sh("mkdir m/audit m/kept; echo secret | tee m/audit/d m/kept/e; ln m/audit/d m/d; ln m/audit/d m/d.roll; ln m/kept/e m/e");
    for attempt in [": > m/d", "truncate -s 0 m/d", "echo x | dd of=m/d conv=notrunc"] {
        s.fails(attempt, "Operation not permitted");
    }
    s.sh("echo more >> m/d.roll; : > m/e; rm m/kept/e; echo x >> m/canary");
    s.fails("rm m/.bookie/retired/e~*", "Operation not permitted");
    wait_for("retention to pass by", || !s.path("m/canary").exists());
    assert_eq!(s.sh("cat m/d m/.bookie/retired/*"), "secret\nmore\nsecret");
}

#[test]
fn root_can_unprotect_what_fills_the_store_and_that_is_recorded() {
    let s = scratch!("root", "setpriv");
    s.mount_with_config(&format!("capacity = '64MiB'{AUDIT}"));
    s.sh(&format!("cp {BINARY} .; mkdir m/audit; chmod 777 m m/audit"));
    s.fails(&format!("{NOBODY} sh -c 'cat /dev/urandom >> m/audit/flood'"), "No space left");
    s.sh(&format!("{NOBODY} mv m/audit/flood m/flood"));
    s.fails("rm m/flood", "Operation not permitted");
    assert!(
        s.report("events").contains("min-age=365d protects it for another 365 days"),
        "{}",
        s.report("events")
    );
    assert!(s.report("status").contains("warning: min-age protects 59."), "{}", s.report("status"));

    s.fails(
        &format!("{NOBODY} ./bookiefs unprotect m/flood --reason mine"),
        "only root and the mounting user",
    );
    s.fails("bookiefs unprotect m/flood --reason ' '", "a reason has 1 to");
    s.sh("exec 3< m/flood; bookiefs unprotect m/flood --reason 'it filled the disk'; grep -q 'flood .*uid 0.*it filled the disk' store/unprotected.log");
    assert!(s.report("events").contains("it filled the disk"));
    s.kill_worker();
    s.sh("rm -f m/flood");
    s.await_state("writable");
}

#[test]
fn the_next_entry_protects_a_file_again() {
    let s = scratch!();
    s.mount_with_config(AUDIT);
    s.sh("mkdir m/audit; echo one | tee m/audit/{f,g,h}; mv m/audit/g m/g; bookiefs unprotect m/audit/{f,h} m/g --reason test");
    s.sh("echo two | tee -a m/audit/f m/g; exec 3>> m/audit/h; rm m/audit/h; echo late >&3");
    wait_for("the retirement", || s.status()["retired_ledgers"] == 1);
    for file in ["audit/f", "g", ".bookie/retired/*"] {
        s.fails(&format!("rm m/{file}"), "Operation not permitted");
    }
    assert!(s.sh("bookiefs rules m/g").contains("min-age protects the file for another 365 days"));
}
