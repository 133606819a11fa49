//! The settings: one set of names for `-o`, the TOML file and the `set` command.

mod cluster;
mod doubts;
mod duration;
mod file;
mod keys;
mod options;
mod origin;
mod quotas;
mod render;
mod rules;
mod security;
mod sizes;
mod source;
mod suggest;
#[cfg(test)]
mod tests;
mod value;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "cluster")]
pub use cluster::{Address, Quorums, volume_name};
pub use doubts::{Doubt, NameKind, Tree};
pub use duration::{BadDuration, parse_duration, show_time};
pub use file::ConfigFile;
pub use options::GenericOptions;
pub use quotas::Quota;
pub use rules::{Policy, Rule};
#[cfg(feature = "cluster")]
pub use security::Security;
pub use sizes::{MAX_ENTRY, MIN_JOURNAL_SEGMENT, Sizes};
pub use source::Sources;
pub use value::show_size;

use crate::text::MIB;

value::words! { WhenFull { Refuse = "refuse", ReadOnly = "read-only", Stop = "stop" } }
value::words! { FullOn { All = "all", Any = "any" } }
value::words! { OnTruncate { Refuse = "refuse", Retire = "retire" } }
value::words! { OnOverwrite { Refuse = "refuse", Append = "append" } }
value::words! { OnDelete { Delete = "delete", Retire = "retire" } }
value::words! { RollTo { Retired = "retired", Beside = "beside" } }
value::words! { OverQuota { Refuse = "refuse", DropOldest = "drop-oldest" } }
value::words! { Compression { Zstd = "zstd", Lz4 = "lz4", None = "none" } }

/// A sentence that names the setting, what is wrong with it, and a form that would do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadSetting(String);

/// Refuses the setting named `lower` if its value is above that of the one named `higher`.
fn check_order<T: PartialOrd + Display>(
    lower: &str,
    low: T,
    higher: &str,
    high: T,
) -> Result<(), BadSetting> {
    if low > high {
        return Err(BadSetting(format!(
            "{lower}={low} is above {higher}={high}; lower the one or raise the other"
        )));
    }
    Ok(())
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum LogTo {
    /// A file in the store, or syslog if the store is mounted `ro`.
    #[default]
    Auto,
    Syslog,
    File(PathBuf),
}

/// `None` is `auto` for the sizes that [`Sizes`] resolves, and `none` elsewhere.
#[derive(Clone, Debug)]
pub struct Settings {
    pub ledger_dirs: Vec<PathBuf>,
    pub index_dir: Option<PathBuf>,
    pub journal_dir: Option<PathBuf>,
    pub capacity: Option<u64>,
    pub full_threshold: f64,
    warn_threshold: Option<f64>,
    low_water_mark: Option<f64>,
    pub clean_threshold: Option<f64>,
    pub fair_share: Option<f64>,
    pub when_full: WhenFull,
    pub full_on: FullOn,
    min_free: Option<u64>,
    pub reserve: Option<u64>,
    pub check_interval: Duration,
    pub sync_interval: Duration,
    pub compression: Compression,
    pub write_cache: u64,
    pub read_cache: u64,
    pub journal_size: Option<u64>,
    pub entry_log_size: Option<u64>,
    pub checkpoint_interval: Duration,
    pub gc_interval: Duration,
    pub minor_compaction: f64,
    pub major_compaction: f64,
    pub compaction_rate: Option<u64>,
    pub scrub_interval: Option<Duration>,
    pub history_max_age: Duration,
    pub history_max_size: Option<u64>,
    pub attest_interval: Option<Duration>,
    pub hang_timeout: Option<Duration>,
    pub max_files_per_user: Option<u64>,
    pub hide_bookie: bool,
    pub metrics_label: Option<String>,
    pub read_only: bool,
    pub allow_other: bool,
    pub log_to: LogTo,
    pub cluster: Option<cluster::Address>,
    pub volume: Option<String>,
    ensemble: Option<u32>,
    write_quorum: Option<u32>,
    ack_quorum: Option<u32>,
    pub cluster_timeout: Duration,
    pub security: security::Security,
    /// Not a setting, so that no config file can hold it: see [`Sources`].
    pub takeover: bool,
    /// It applies to the paths that no rule matches.
    pub policy: Policy,
    pub rules: Vec<Rule>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            ledger_dirs: Vec::new(),
            index_dir: None,
            journal_dir: None,
            capacity: None,
            full_threshold: 0.95,
            warn_threshold: None,
            low_water_mark: None,
            clean_threshold: None,
            fair_share: None,
            when_full: WhenFull::default(),
            full_on: FullOn::default(),
            min_free: None,
            reserve: None,
            check_interval: Duration::from_secs(1),
            sync_interval: Duration::from_secs(1),
            compression: Compression::default(),
            write_cache: 32 * MIB,
            read_cache: 32 * MIB,
            journal_size: None,
            entry_log_size: None,
            checkpoint_interval: Duration::from_secs(60),
            gc_interval: Duration::from_secs(3600),
            minor_compaction: 0.2,
            major_compaction: 0.8,
            compaction_rate: Some(32 * MIB),
            scrub_interval: Some(Duration::from_secs(7 * 24 * 3600)),
            history_max_age: Duration::from_secs(400 * 24 * 3600),
            history_max_size: None,
            attest_interval: None,
            hang_timeout: Some(Duration::from_secs(30)),
            max_files_per_user: Some(4_000_000),
            hide_bookie: false,
            metrics_label: None,
            read_only: false,
            allow_other: nix::unistd::geteuid().is_root(),
            log_to: LogTo::Auto,
            cluster: None,
            volume: None,
            ensemble: None,
            write_quorum: None,
            ack_quorum: None,
            cluster_timeout: Duration::from_secs(30),
            security: security::Security::default(),
            takeover: false,
            policy: Policy::default(),
            rules: Vec::new(),
        }
    }
}

impl Settings {
    pub fn warn_threshold(&self) -> f64 {
        self.warn_threshold.unwrap_or_else(|| self.below_full(0.05))
    }

    pub fn low_water_mark(&self) -> f64 {
        self.low_water_mark.unwrap_or_else(|| self.below_full(0.02))
    }

    fn below_full(&self, distance: f64) -> f64 {
        (self.full_threshold - distance).max(self.full_threshold / 2.0)
    }

    /// Checks what no single value shows.
    fn validate(&self) -> Result<(), BadSetting> {
        if self.full_threshold == 0.0 {
            return Err(BadSetting(
                "full-threshold=0 would refuse every write; use a ratio such as 0.95".into(),
            ));
        }
        for (name, threshold) in [
            ("warn-threshold", self.warn_threshold()),
            ("low-water-mark", self.low_water_mark()),
            ("clean-threshold", self.clean_threshold.unwrap_or(0.0)),
        ] {
            check_order(name, threshold, "full-threshold", self.full_threshold)?;
        }
        check_order("minor-compaction", self.minor_compaction, "major-compaction", self.major_compaction)?;
        self.validate_security()?;
        self.validate_cluster()
    }
}
