use std::time::Duration;

use super::*;

fn from_options(options: &str) -> Result<Settings, BadSetting> {
    let mut sources = Sources::default();
    sources.add_options(options)?;
    sources.settings()
}

pub(super) fn from_file(bytes: &[u8]) -> Result<Settings, BadSetting> {
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::from_bytes("/etc/b.toml".into(), bytes)?);
    sources.settings()
}

#[test]
fn values_read_as_people_write_them() {
    for (written, bytes) in
        [("64MiB", 64 << 20), ("64M", 64 << 20), ("1g", 1 << 30), ("1.5 GB", 1_500_000_000)]
    {
        assert_eq!(from_options(&format!("capacity={written}")).unwrap().capacity, Some(bytes));
    }
    let settings =
        from_options("Full_Threshold=80%,max-age=7D,noatime,_netdev,x-systemd.a=b,hide-bookie").unwrap();
    assert_eq!((settings.full_threshold, settings.hide_bookie), (0.8, true));
    assert_eq!(settings.policy.max_age, Some(Duration::from_secs(7 * 86400)));
    assert!(
        (settings.low_water_mark() - 0.78).abs() < 1e-9 && (settings.warn_threshold() - 0.75).abs() < 1e-9
    );
}

#[test]
fn a_secret_that_is_given_in_place_of_its_path_is_not_repeated() {
    for key in ["tls-key", "zk-credentials"] {
        let refusal = from_options(&format!("{key}=writer:hunter2")).unwrap_err().to_string();
        assert!(refusal.contains("never the secret itself") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_bad_setting_is_refused_by_name_with_the_way_out() {
    for (options, expected) in [
        ("capacty=1G", "the nearest is capacity"),
        ("capacity=\"1G", "must enclose its whole value"),
        ("capacity=\"1\"G", "must enclose its whole value"),
        ("metrics-label", "is not a name such as apps"),
        ("remount", "write `set KEY VALUE`"),
        ("min-age=1M15d", "minutes or months"),
        ("capacity=1MiB", "the least is 64MiB"),
        ("capacity=lots", "such as 64MiB"),
        ("full-threshold=95", "write 95%"),
        ("full-threshold=NaN", "between 0 and"),
        ("low-water-mark=0.99", "above full-threshold"),
        ("when-full=panic", "refuse, read-only, stop"),
        ("sync-interval=5", "such as 500ms"),
        ("max-age=5M", "ambiguous"),
        ("roll-size=1M", "only in a [[rule]]"),
        ("roll-to=beside", "only in a [[rule]]"),
        ("index-dir=~/index", "write the path in full"),
        ("diskUsageThreshold=0.9", "BookKeeper's name; here the setting is full-threshold"),
        ("fileReservedTime=72", "RocketMQ's name; here the setting is retired-max-age"),
    ] {
        let message = from_options(options).unwrap_err().to_string();
        assert!(message.contains(expected), "{options}: {message}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "capacity = \"1GiB\"\nledger-dirs = [\"/a\", \"/b\"]\n[[rule]]\npath = \"*.log\"\nroll-size = \"1M\"\n";
    let expected = from_file(text.as_bytes()).unwrap().to_toml();
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf16_be: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let shouted =
        text.replace("capacity", "CAPACITY").replace("rule", "Rule").replace("roll-size", "roll_size");
    for saved in
        [format!("\u{feff}{text}").into(), text.replace('\n', "\r\n").into(), utf16, utf16_be, shouted.into()]
    {
        assert_eq!(from_file(&saved).unwrap().to_toml(), expected);
    }
    assert_eq!(
        from_file(expected.as_bytes()).unwrap().to_toml(),
        expected,
        "`config` must read back as itself"
    );
}

#[test]
fn a_broken_file_gets_its_cause_named() {
    for (text, expected) in [
        (&b"\ncapacity = 64MiB"[..], "line 2"),
        ("capacity = “1G”".as_bytes(), "straight quotes"),
        (b"# caf\xe9", "save it as UTF-8"),
        (b"a\0=\0", "save it as UTF-8"),
        (b"\xff\xfe#\0\0\xd8", "save it as UTF-8"),
        (b"```toml\ncapacity = '1G'\n```", "delete the lines of backticks"),
        (b"[rule]\npath = 'a'", "double brackets"),
        (b"[[rule]]\npath = 'a'\ncapacity = '1G'", "above the first [[rule]]"),
        (b"[bookiefs]\ncapacity = '1G'", "no section"),
        (b"min-age = '1d'\nmin_age = '2d'", "keep one"),
    ] {
        let message = from_file(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn options_win_over_the_file_and_later_rules_over_earlier_ones() {
    let text = "on-delete = 'retire'\nmin-age = '1d'\n[[rule]]\npath = '*.log'\nmin-age = '2d'\n\
                [[rule]]\npath = 'nginx/*.log'\nmin-age = 'none'\n[[rule]]\npath = 'audit/'\nmin-age = '9d'";
    let mut sources = Sources::default();
    sources.file = Some(ConfigFile::from_bytes("/c".into(), text.as_bytes()).unwrap());
    sources.add_options("on-delete=delete").unwrap();
    let settings = sources.settings().unwrap();
    assert_eq!(settings.policy.on_delete, OnDelete::Delete);
    let days = |path: &str| settings.policy_for(|| path.into()).min_age.map(|age| age.as_secs() / 86400);
    let paths = ["a.txt", "deep/a.log", "nginx/a.log", "nginx/old/a.log", "audit/x/y"];
    assert_eq!(paths.map(days), [Some(1), Some(2), None, Some(2), Some(9)]);
}

#[test]
fn a_cluster_is_read_as_its_bookies_name_it() {
    let read = |text| cluster::Address::parse(text).map(|address| address.to_string());
    assert_eq!(
        read("zk+hierarchical://a,b:2182;[::1]/bk/ledgers/").unwrap(),
        "zk://a:2181;b:2182;[::1]:2181/bk/ledgers"
    );
    for (bad, why) in [
        ("zk1:2181", "is not an address"),
        ("zk://zk1:2181", "lacks the path"),
        ("zk://zk1:port/ledgers", "is not an address"),
        ("zk://zk1/../ledgers", "is not an address"),
        ("etcd://host/ledgers", "only ZooKeeper"),
    ] {
        assert!(read(bad).is_err_and(|said| said.contains(why)), "{bad}");
    }
}

#[test]
fn quorums_that_are_not_given_fit_around_those_that_are() {
    let quorums = |options: &str, usual| {
        let mut sources = Sources::default();
        sources.add_options(&format!("cluster=zk://zk1/ledgers,volume=v,{options}")).unwrap();
        let quorums = sources.settings().unwrap().quorums(usual);
        [quorums.ensemble, quorums.write, quorums.ack]
    };
    assert_eq!(quorums("", None), [3, 3, 2]);
    assert_eq!(quorums("ensemble=1", None), [1, 1, 1]);
    assert_eq!(quorums("ensemble=5", None), [5, 3, 2]);
    assert_eq!(quorums("ack-quorum=4", None), [4, 4, 4]);
    assert_eq!(
        quorums("write-quorum=2", Some(cluster::Quorums { ensemble: 5, write: 4, ack: 3 })),
        [5, 2, 2]
    );
}

#[test]
fn a_hint_is_given_only_if_it_is_near() {
    let hint = |name: &str| {
        let message = from_options(&format!("{name}=1")).unwrap_err().to_string();
        message.split_once("the nearest is ").map(|(_, hint)| hint.to_owned())
    };
    for (typed, meant) in [
        ("rate-limit", None),
        ("max-size", None),
        ("uid", None),
        ("rx", None),
        ("threshold", None),
        ("ful-treshold", Some("full-threshold")),
        ("min-aeg", Some("min-age")),
        ("ledger-dir", Some("ledger-dirs")),
        ("compress", Some("compression")),
        ("read-only", Some("ro")),
    ] {
        assert_eq!(hint(typed).as_deref(), meant, "{typed}");
    }
}

#[test]
fn options_read_as_fstab_has_them() {
    let settings = from_options(
        "dirsync,iversion,nomand,X-mount.mkdir,context=\"u:r:t:s0:c1,c2\",capacity=\"1G\",max-age='2d', \
         cluster=\"zk://a,b/ledgers\",volume=v,index-dir=/a\"b,sync-interval=5s,sync,async",
    )
    .unwrap();
    assert_eq!((settings.capacity, settings.sync_interval), (Some(1 << 30), Duration::from_secs(5)));
    assert_eq!(settings.policy.max_age, Some(Duration::from_secs(2 * 86400)));
    assert_eq!(settings.cluster.unwrap().hosts, ["a:2181", "b:2181"]);
    assert_eq!(settings.index_dir, Some("/a\"b".into()));
    assert_eq!(from_options("async,sync").unwrap().sync_interval, Duration::ZERO);

    let generic = |options| {
        let mut sources = Sources::default();
        sources.add_options(options).unwrap();
        sources.generic
    };
    assert_eq!(generic("noexec,nosymfollow,exec,symfollow"), GenericOptions::default());
    let strict = generic("exec,noexec,nosymfollow,context=\"a,b\"");
    assert!(strict.no_exec && strict.no_symfollow && strict.contexts == ["context=\"a,b\""]);
}

#[test]
fn sources_travel_as_the_first_supervisor_knows_them() {
    let released = r#"{"remembered":[],"file":null,"options":[["ro",""]],"no_exec":true,"takeover":false}"#;
    let sources: Sources = serde_json::from_str(released).unwrap();
    assert!(sources.generic.no_exec);
    assert_eq!(serde_json::to_string(&sources).unwrap(), released);
}

#[test]
fn a_setting_that_the_first_release_lacks_is_a_comment_until_it_is_set() {
    assert!(Settings::default().to_toml().contains("\n#metrics-label = \"none\"\n"));
    assert!(from_options("metrics-label=apps").unwrap().to_toml().contains("\nmetrics-label = \"apps\"\n"));
}

#[test]
fn an_ordinary_rename_needs_no_look_below_the_directory() {
    let text = "[[rule]]\npath = '*.log'\nmin-age = '1d'\n[[rule]]\npath = 'audit/'\nmin-age = '9d'\n\
                [[rule]]\npath = 'tmp/'\nmax-age = '1d'";
    let settings = from_file(text.as_bytes()).unwrap();
    let may_differ =
        |(old, new): (&str, &str)| settings.min_age_may_differ_below(old.as_bytes(), new.as_bytes());
    assert_eq!([("a", "b/c"), ("tmp", "audit2"), ("audit/a", "audit/b")].map(may_differ), [false; 3]);
    assert_eq!([("audit", "a"), ("a", "audit/b")].map(may_differ), [true; 2]);
}

#[test]
fn min_age_never_differs_below_directories_where_it_is_said_not_to() {
    const NAMES: &[&str] = &["a", "b", "ab", "a.log", "*"];
    const GLOBS: &[&str] =
        &["a", "b", "ab", "*", "**", "a*", "*.log", "?", "{a,b}", "{**,a}", "a[!x]b", "\\*"];
    fn path(rng: &mut fastrand::Rng, parts: &[&str]) -> String {
        (0..rng.usize(1..=3)).map(|_| parts[rng.usize(..parts.len())]).collect::<Vec<_>>().join("/")
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let mut said_not_to = 0;
    for _ in 0..500 {
        let mut text = String::new();
        for days in 1..=rng.u32(1..=3) {
            let [start, end] = [0; 2].map(|_| if rng.u8(..3) == 0 { "/" } else { "" });
            let key = if rng.u8(..4) == 0 { "max-age" } else { "min-age" };
            text += &format!("[[rule]]\npath = '{start}{}{end}'\n{key} = '{days}d'\n", path(&mut rng, GLOBS));
        }
        let settings = from_file(text.as_bytes()).unwrap();
        for _ in 0..20 {
            let [old, new] = [0; 2].map(|_| path(&mut rng, NAMES));
            if settings.min_age_may_differ_below(old.as_bytes(), new.as_bytes()) {
                continue;
            }
            said_not_to += 1;
            for _ in 0..30 {
                let rest = path(&mut rng, NAMES);
                let min_age = |dir: &str| settings.policy_for(|| format!("{dir}/{rest}").into()).min_age;
                assert_eq!(min_age(&old), min_age(&new), "{rest} below {old} and {new}, with\n{text}");
            }
        }
    }
    assert!(said_not_to > 1000, "{said_not_to}");
}
