//! A long run of everything at once, in which nothing may creep upwards.

use std::time::{Duration, Instant};

use crate::fixture::*;

#[test]
#[ignore = "takes 30 minutes; run by tests/run.sh --soak"]
fn memory_descriptors_and_disk_use_stay_flat() {
    let s = scratch!("root");
    s.disk("store", "tmpfs", 200);
    s.mount_with_config(
        "on-truncate = 'retire'\nretired-max-age = '1s'\n[[rule]]\npath = '*.rolled'\nroll-size = '100KiB'",
    );
    let started = Instant::now();
    let worker = s.pid("worker");
    let mut samples = Vec::new();
    let _held = s.appender("m/app.rolled", 0);
    while started.elapsed() < Duration::from_secs(30 * 60) {
        s.sh("for n in {1..300}; do seq $n 400 >> m/app.rolled; echo $n > m/status; seq $n >> m/small.$n; done
              seq 200000 | tee expected >> m/app.log; mv m/app.log m/app.log.1; gzip m/app.log.1; zcat m/app.log.1.gz | cmp - expected
              bookiefs read m/app.rolled --cursor c > /dev/null; cat m/.bookie/* m/small.* > /dev/null; rm m/small.* m/app.log.1.gz");
        s.fails("cat /dev/urandom >> m/big", "No space left");
        s.sh("cat m/big > /dev/null; rm m/big");
        s.await_state("writable");
        wait_for("retention", || s.status()["retired_ledgers"] == 0);
        s.sh("bookiefs gc m");
        let process = s.sh(&format!("awk '/VmRSS/ {{ print $2 }}' /proc/{worker}/status; ls /proc/{worker}/fd | wc -l; du -sk store | cut -f1"));
        samples.push(process.lines().map(|figure| figure.parse().unwrap()).collect::<Vec<u64>>());
    }
    // The second quarter, once the caches are warm, against the last.
    let quarters: Vec<_> = samples.chunks(samples.len().div_ceil(4)).collect();
    for (figure, name) in ["KiB of memory", "descriptors", "KiB on disk"].into_iter().enumerate() {
        let [early, late] =
            [1, 3].map(|quarter| quarters[quarter].iter().map(|sample| sample[figure]).max().unwrap());
        println!("{name}: {early}, then {late}, in {} rounds", samples.len());
        assert!(late <= early + early / 5 + 4, "{name} went from {early} to {late}");
    }
    assert_eq!((s.pid("worker"), s.metric("damage_reports_total")), (worker, 0.0));
}
