//! In-place files stay on their host.

use crate::fixture::*;

#[test]
fn an_in_place_file_is_empty_on_another_host_and_whole_again_on_its_own() {
    let s = scratch!();
    let config = "[[rule]]\npath = 'db'\nin-place = true";
    s.mount_with_config(config);
    s.sh("echo old > m/db; echo new > m/db; echo line >> m/log; setfacl -m u:7:r m/log; bookiefs unmount m");
    s.sh("bookiefs mount elsewhere m -o $ON");
    assert_eq!(s.sh("cat m/db m/log; getfacl -cn m/log | grep :7:"), "line\nuser:7:r--");
    assert!(s.report("events").contains("is not in this STORE"));
    s.sh("bookiefs unmount m; bookiefs check elsewhere");
    s.mount_with_config(config);
    assert_eq!(s.sh("cat m/db"), "new");
}
