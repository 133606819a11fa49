//! The shipped files for a Kubernetes node. `tests/run.sh --boot kubernetes` runs them under a real kubelet.

use std::fs;
use std::io::Write;

use crate::fixture::*;

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mount-scripts");

#[test]
fn the_shipped_config_of_a_node_keeps_a_flooding_pod_from_a_quiet_one() {
    let s = scratch!();
    assert_eq!(
        s.sh(&format!("bookiefs mount store m --config {SHIPPED}/kubernetes/pods.toml 2>&1 > /dev/null")),
        ""
    );
    s.sh("mkdir -p m/default_{flood,quiet}_1/main");
    assert_eq!(
        s.sh("ls -A m"),
        "default_flood_1\ndefault_quiet_1",
        "the kubelet would delete any other name"
    );

    let mut flood = s.appender("m/default_flood_1/main/0.log", 0);
    let mut quiet = s.appender("m/default_quiet_1/main/0.log", 0);
    let mebibyte = format!("{:1023}\n", "flood").repeat(1024);
    for number in 0..100 {
        flood.write_all(mebibyte.as_bytes()).unwrap();
        quiet.write_all(line(0, number).as_bytes()).unwrap();
    }
    assert_eq!(count_lines(&fs::read_to_string(s.path("m/default_quiet_1/main/0.log")).unwrap()), [100]);
    let kept: u64 = s.sh("cat m/default_flood_1/main/* | wc -c").parse().unwrap();
    assert!((48 * MIB..=64 * MIB).contains(&kept), "the ring holds {kept} bytes");

    // It exits with 1 if it warns of a rule.
    s.sh("bookiefs status m");
}

#[test]
fn containerd_and_the_kubelet_require_the_shipped_unit_of_a_node() {
    let s = scratch!("systemd-analyze", "systemctl");
    let said = s.sh(&format!(
        "units=root/etc/systemd/system; mkdir -p $units/bookiefs@pods.service.d
         sed s,/usr/bin/bookiefs,{BINARY}, {SHIPPED}/bookiefs@.service > $units/bookiefs@.service
         cat {SHIPPED}/kubernetes/node.conf > $units/bookiefs@pods.service.d/node.conf
         SYSTEMD_UNIT_PATH=$D/$units: systemd-analyze --man=no verify bookiefs@pods.service 2>&1
         systemctl --root=root enable bookiefs@pods 2> /dev/null
         cd $units; echo *.requires/*"
    ));
    assert_eq!(
        said,
        "containerd.service.requires/bookiefs@pods.service kubelet.service.requires/bookiefs@pods.service"
    );
}
