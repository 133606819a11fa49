//! Runs each workload on bookiefs and its peers in turns, on one device, and checks what was written.
//!
//!     sudo cargo bench [-- GROUP...]
//!
//! It needs root, bindfs, Java with Maven, and 25 GiB on the device of `BOOKIEFS_BENCH_DIR` (default: `target/tmp`).

mod appends;
mod chart;
mod cluster;
mod floor;
mod footprint;
mod latency;
mod peers;
mod reads;
mod writers;

use std::path::{Path, PathBuf};

type Group = (&'static str, fn(&Path));

const GROUPS: &[Group] = &[
    ("appends", appends::small),
    ("bulk", appends::bulk),
    ("reads", reads::cat),
    ("large", reads::large_store),
    ("listing", reads::listing),
    ("interference", latency::interference),
    ("takeover", latency::takeover),
    ("streams", latency::streams),
    ("space", footprint::space),
    ("idle", footprint::idle),
    ("ledgers", footprint::many_ledgers),
    ("replay", footprint::replay),
    ("cluster", cluster::against_java),
    ("bookie", cluster::against_one_bookie),
    ("volume", cluster::other_figures),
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

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [flag, mountpoint, spin] = &args[..]
        && flag == "--floor"
    {
        return floor::serve(Path::new(mountpoint), spin == "spinning");
    }
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    assert!(args.iter().all(|arg| names.contains(&arg.as_str())), "the groups are {names:?}");
    assert!(
        nix::unistd::geteuid().is_root(),
        "the benchmark mounts filesystems and drops caches, so it needs root"
    );
    let base = std::env::var_os("BOOKIEFS_BENCH_DIR")
        .map_or(PathBuf::from(env!("CARGO_TARGET_TMPDIR")), PathBuf::from);
    std::fs::create_dir_all(&base).unwrap();
    for (name, run) in GROUPS.iter().filter(|(name, _)| args.is_empty() || args.iter().any(|arg| arg == name))
    {
        println!("\n## {name}\n");
        run(tempfile::tempdir_in(&base).unwrap().path());
    }
}
