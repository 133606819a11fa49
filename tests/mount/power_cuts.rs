//! Real power cuts: a filesystem on an image is shut down, which drops all that was not synced.

use std::fs;
use std::io::Write;
use std::time::Duration;

use crate::fixture::*;

#[test]
fn every_synced_line_outlasts_a_power_cut_and_none_is_torn() {
    for kind in ["ext4", "xfs"] {
        let s = scratch!("root", "mkfs.ext4", "xfs_io");
        s.disk("disk", kind, 600);
        let mut synced = [0u64; 4];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut compacted = 0.0;
        for _ in 0..=rounds(5, 100) {
            s.sh("bookiefs mount disk/store m -o journal-size=4MiB,write-cache=1MiB,entry-log-size=1MiB,gc-interval=20ms,minor-compaction=0.8");
            let text = s.sh("touch m/0 m/1 m/2; rm -f m/junk*; cat m/0 m/1 m/2; echo .");
            let stored: [u64; 4] = count_lines(text.trim_end_matches('.'));
            assert!(
                (0..4).all(|writer| stored[writer] >= synced[writer]),
                "{synced:?} were synced, {stored:?} are there"
            );
            assert_eq!(s.metric("damage_reports_total"), 0.0);
            let mount = s.path("m");
            synced = std::thread::scope(|scope| {
                let writers = std::array::from_fn(|writer| {
                    let mut file =
                        s.appender(&format!("m/{}", writer % 3), if writer == 0 { libc::O_DSYNC } else { 0 });
                    let every = [1, 1, 50, 1000][writer];
                    scope.spawn(move || {
                        let mut batch = |start: u64| {
                            (start..start + every)
                                .try_for_each(|number| file.write_all(line(writer, number).as_bytes()))?;
                            if writer == 0 { Ok(()) } else { file.sync_data() }
                        };
                        (stored[writer]..)
                            .step_by(every as usize)
                            .find(|start| batch(*start).is_err())
                            .unwrap()
                    })
                });
                // Garbage, so that compaction has work.
                scope.spawn(|| {
                    let churn = |round| {
                        fs::write(mount.join("junk"), noise(round, 400_000)).and_then(|()| {
                            std::thread::sleep(Duration::from_millis(15));
                            fs::rename(mount.join("junk"), mount.join("junk.1"))
                                .and_then(|()| fs::remove_file(mount.join("junk.1")))
                        })
                    };
                    (0..).find(|round| churn(*round).is_err())
                });
                std::thread::sleep(Duration::from_millis(rng.u64(20..600)));
                compacted += s.metric("written_bytes_total{by=\"compaction\"}");
                s.sh("findmnt -no SOURCE disk | grep -q ^/dev/loop; xfs_io -x -c shutdown disk");
                s.kill_daemon();
                writers.map(|writer| writer.join().unwrap())
            });
            wait_for("the disk to be free", || s.run("umount disk").status.success());
            // Another test's mount namespace may still have it, and mounting would then bring back the dead filesystem.
            wait_for("the loop device to go", || s.sh("losetup --associated disk.img").is_empty());
            s.sh("mount -o loop disk.img disk");
        }
        assert!(compacted > 0.0 && synced.iter().all(|count| *count > 0), "{compacted} {synced:?}");
        s.sh("bookiefs check disk/store");
    }
}
