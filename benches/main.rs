//! Runs each workload on bookiefs and its peers in turns, on one device, and checks what was written.
//!
//!     sudo cargo bench [-- GROUP[=ROW]...]
//!
//! `appends=nginx` runs only the rows of that group whose names contain `nginx`.
//!
//! It needs root, bindfs, nginx, wrk, ripgrep, Java with Maven, and 25 GiB on the device of `BOOKIEFS_BENCH_DIR`
//! (default: `target/tmp`). `BOOKIEFS_BENCH_BINARY` names another build of bookiefs to measure.

mod appends;
mod backup;
mod chart;
mod cluster;
mod fleet;
mod floor;
mod footprint;
mod latency;
mod lineage;
mod nginx;
mod peers;
mod proof;
mod quotas;
mod reads;
mod reports;
mod search;
mod writers;

use std::path::{Path, PathBuf};

/// Each function takes an empty directory to work in.
enum Group {
    Whole(fn(&Path)),
    /// The function also takes the text that a row's name must contain.
    Rows(fn(&Path, &str)),
}

const GROUPS: &[(&str, Group)] = &[
    ("appends", Group::Rows(appends::small)),
    ("reports", Group::Rows(reports::stalls)),
    ("bulk", Group::Whole(appends::bulk)),
    ("reads", Group::Whole(reads::cat)),
    ("large", Group::Whole(reads::large_store)),
    ("listing", Group::Whole(reads::listing)),
    ("interference", Group::Whole(latency::interference)),
    ("takeover", Group::Whole(latency::takeover)),
    ("streams", Group::Whole(latency::streams)),
    ("lineage", Group::Whole(lineage::many_retired_ledgers)),
    ("search", Group::Whole(search::against_ripgrep)),
    ("window", Group::Whole(search::window)),
    ("quotas", Group::Whole(quotas::cost)),
    ("names", Group::Whole(proof::names)),
    ("proof", Group::Whole(proof::attest_and_verify)),
    ("backup", Group::Whole(backup::against_cp)),
    ("space", Group::Whole(footprint::space)),
    ("idle", Group::Whole(footprint::idle)),
    ("ledgers", Group::Whole(footprint::many_ledgers)),
    ("replay", Group::Whole(footprint::replay)),
    ("cluster", Group::Whole(cluster::against_java)),
    ("bookie", Group::Whole(cluster::against_one_bookie)),
    ("volume", Group::Whole(cluster::other_figures)),
    ("follower", Group::Whole(cluster::lag_by_catalog_size)),
    ("fleet", Group::Whole(fleet::many_volumes)),
];

pub const MIB: u64 = 1 << 20;
pub const ROUNDS: usize = 3;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = std::time::Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The group that an argument names, and the text that picks its rows.
fn choose(arg: &str) -> (&'static Group, &str) {
    let (wanted, rows) = arg.split_once('=').unwrap_or((arg, ""));
    let Some((_, group)) = GROUPS.iter().find(|(name, _)| *name == wanted) else {
        panic!("the groups are {:?}", group_names());
    };
    assert!(rows.is_empty() || matches!(group, Group::Rows(_)), "{wanted} has no rows to pick from");
    (group, rows)
}

fn group_names() -> Vec<String> {
    GROUPS.iter().map(|(name, _)| name.to_string()).collect()
}

fn main() {
    let mut args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [flag, mountpoint, spin] = &args[..]
        && flag == "--floor"
    {
        return floor::serve(Path::new(mountpoint), spin == "spinning");
    }
    if args.is_empty() {
        args = group_names();
    }
    let chosen: Vec<_> = args.iter().map(|arg| choose(arg)).collect();
    assert!(
        nix::unistd::geteuid().is_root(),
        "the benchmark mounts filesystems and drops caches, so it needs root"
    );
    let base = std::env::var_os("BOOKIEFS_BENCH_DIR")
        .map_or(PathBuf::from(env!("CARGO_TARGET_TMPDIR")), PathBuf::from);
    std::fs::create_dir_all(&base).unwrap();
    println!("Measuring {} in {}", peers::binary().display(), base.display());
    for (arg, (group, rows)) in args.iter().zip(chosen) {
        println!("\n## {arg}\n");
        let dir = tempfile::tempdir_in(&base).unwrap();
        match group {
            Group::Whole(run) => run(dir.path()),
            Group::Rows(run) => run(dir.path(), rows),
        }
    }
}
