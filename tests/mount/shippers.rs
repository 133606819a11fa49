//! Real log shippers in their default modes, on a log that rolls beside. None listens on the network.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::fixture::*;

/// `tests/run.sh` unpacks here the Debian packages that it must not install.
const UNPACKED: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/unpacked");
const COLLECTOR_DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/collector");
const ROLL_SIZE: u64 = 8192;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shipper {
    Tail,
    Rsyslog,
    RsyslogWithPattern,
    SyslogNg,
    Fail2ban,
    Collector,
}

impl Shipper {
    /// Whether it finds the rest of a file that has rolled while it was down.
    fn reads_rolled_files(self) -> bool {
        matches!(self, Shipper::RsyslogWithPattern | Shipper::Collector)
    }

    /// Its own directory has its settings, its state, and in `out` what it has shipped.
    fn start(self, s: &Scratch) -> Pid {
        let own = s.path(&format!("{self:?}"));
        fs::create_dir_all(&own).unwrap();
        let configure = |name: &str, text: String| fs::write(own.join(name), text).unwrap();
        let log = s.path(if self.reads_rolled_files() { "m/app.log*" } else { "m/app.log" });
        let (own, log) = (own.display(), log.display());
        let command = match self {
            Shipper::Tail => {
                // tail keeps no state, so it is told how many of the file's lines it has printed.
                let printed = s.sh(&format!("touch {own}/out; grep -cxFf {own}/out {log} || :"));
                format!("tail -F -n +$(({printed} + 1)) {log} >> out")
            }
            Shipper::Rsyslog | Shipper::RsyslogWithPattern => {
                // Otherwise it sends a rolled file again, if it sees the new file before it hears of the rename.
                let keep_state =
                    if self.reads_rolled_files() { r#"deleteStateOnFileDelete="off""# } else { "" };
                let config = format!(
                    r#"global(workDirectory="{own}")
                       module(load="imfile")
                       input(type="imfile" File="{log}" Tag="app" {keep_state})
                       template(name="bare" type="string" string="%msg%\n")
                       if $programname == "app" then action(type="omfile" file="{own}/out" template="bare")"#
                );
                configure("config", config);
                format!("rsyslogd -n -f {own}/config -i {own}/pid")
            }
            Shipper::SyslogNg => {
                let config = format!(
                    r#"@version: current
                       log {{ source {{ file("{log}" flags(no-parse)); }};
                              destination {{ file("{own}/out" template("$MSG\n")); }}; }};"#
                );
                configure("config", config);
                format!(
                    "env LD_LIBRARY_PATH=$(printf %s: '{UNPACKED}'/{{,usr/}}lib/*-linux-*)'{UNPACKED}/usr/lib/syslog-ng' \
                     '{UNPACKED}/usr/sbin/syslog-ng' --module-path '{UNPACKED}'/usr/lib/syslog-ng/[0-9]* \
                     -F --no-caps -f {own}/config -R {own}/persist -p {own}/pid -c {own}/control"
                )
            }
            Shipper::Fail2ban => {
                let server = format!(
                    "[Definition]\nloglevel = INFO\nlogtarget = {own}/out\nsyslogsocket = auto\nallowipv6 = no\n\
                     socket = {own}/socket\npidfile = {own}/pid\ndbfile = {own}/db\ndbpurgeage = 1d\n"
                );
                // The jail has no action, and takes a line's number for the offender. It only logs what it finds.
                let jail = format!(
                    "[app]\nenabled = true\nbackend = auto\nlogpath = {log}\nfilter =\naction =\n\
                     failregex = line <F-ID>\\d+</F-ID> end$\nignoreself = false\nusedns = no\n"
                );
                configure("fail2ban.conf", server);
                configure("jail.conf", jail);
                format!(
                    "env PYTHONPATH='{UNPACKED}/usr/lib/python3/dist-packages' \
                     /usr/bin/python3 '{UNPACKED}/usr/bin/fail2ban-server' -f -c {own} start > /dev/null"
                )
            }
            Shipper::Collector => {
                let config = format!(
                    "receivers: {{ file_log: {{ include: ['{log}'], start_at: beginning, storage: file_storage }} }}\n\
                     extensions: {{ file_storage: {{ directory: '{own}' }} }}\n\
                     exporters: {{ debug: {{ verbosity: normal, use_internal_logger: false }} }}\n\
                     service: {{ extensions: [file_storage], telemetry: {{ metrics: {{ level: none }} }}, \
                     pipelines: {{ logs: {{ receivers: [file_log], exporters: [debug] }} }} }}"
                );
                configure("config", config);
                format!("'{COLLECTOR_DIR}/otelcol' --config config >> out")
            }
        };
        s.spawn(&format!("cd {own}; exec {command} 2>> errors"))
    }

    fn read(self, s: &Scratch, name: &str) -> String {
        fs::read_to_string(s.path(&format!("{self:?}/{name}"))).unwrap_or_default()
    }

    /// The numbers of the whole lines that it has shipped.
    fn shipped(self, s: &Scratch) -> Vec<usize> {
        let (before, after) =
            if self == Shipper::Fail2ban { ("] Found ", " - ") } else { (" line ", " end") };
        let number = |line: &str| line.split_once(before)?.1.split_once(after)?.0.parse().ok();
        self.read(s, "out").lines().filter_map(number).collect()
    }
}

/// A log, its one writer, and the shippers that are running.
struct Pipeline<'a> {
    s: &'a Scratch,
    writer: Option<File>,
    lines: usize,
    /// The lines of each write that caused a roll.
    last_writes: Vec<Range<usize>>,
    running: Vec<(Shipper, Pid)>,
}

impl Pipeline<'_> {
    fn next_line(&mut self) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        self.lines += 1;
        format!("{now} line {} end\n", self.lines - 1)
    }

    fn write(&mut self, text: &str) {
        let writer = self.writer.get_or_insert_with(|| self.s.appender("m/app.log", 0));
        writer.write_all(text.as_bytes()).unwrap();
    }

    fn append_lines(&mut self) {
        for _ in 0..50 {
            let line = self.next_line();
            self.write(&line);
        }
    }

    /// Fills the file with one write, so that every shipper has lines left to read in the file that rolls.
    fn roll(&mut self) {
        let before = self.live_file();
        let first = self.lines;
        let mut text = String::new();
        while before.len() + (text.len() as u64) < ROLL_SIZE {
            text += &self.next_line();
        }
        self.write(&text);
        self.last_writes.push(first..self.lines);
        assert_ne!(self.live_file().ino(), before.ino());
    }

    fn live_file(&self) -> fs::Metadata {
        fs::metadata(self.s.path("m/app.log")).unwrap()
    }

    fn start(&mut self, shippers: &[Shipper]) {
        self.running.extend(shippers.iter().map(|shipper| (*shipper, shipper.start(self.s))));
    }

    /// Stops the shippers, and checks all that they have shipped.
    #[track_caller]
    fn stop(&mut self) {
        for (shipper, pid) in std::mem::take(&mut self.running) {
            self.s.finish(pid, Some(Signal::SIGTERM));
            assert_eq!(self.missing(shipper), [0; 0], "{shipper:?} has lost lines");
        }
    }

    /// The lines that the shipper has yet to ship. Panics if it has shipped one twice.
    #[track_caller]
    fn missing(&self, shipper: Shipper) -> Vec<usize> {
        let mut is_shipped = vec![false; self.lines];
        for number in shipper.shipped(self.s) {
            assert!(!is_shipped[number], "{shipper:?} has shipped line {number} twice");
            is_shipped[number] = true;
        }
        // fail2ban opens the name anew for each read, and the roll is made before it hears of the write.
        let is_excused = |number: &usize| {
            shipper == Shipper::Fail2ban && self.last_writes.iter().any(|write| write.contains(number))
        };
        (0..self.lines).filter(|number| !is_shipped[*number] && !is_excused(number)).collect()
    }

    #[track_caller]
    fn await_every_line(&self) {
        let started = Instant::now();
        for (shipper, _) in &self.running {
            while let missing @ [first, ..] = &self.missing(*shipper)[..] {
                assert!(
                    started.elapsed() < Duration::from_secs(60),
                    "{shipper:?} lacks {} lines, from line {first}\n{}",
                    missing.len(),
                    shipper.read(self.s, "errors")
                );
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    }

    /// Other mounts are made in between, until one has taken the device number.
    fn remount_as_another_device(&mut self) {
        let device = self.live_file().dev();
        self.writer = None;
        for other in 0.. {
            self.s.unmount();
            self.s.sh(&format!("bookiefs mount store{other} other{other}"));
            self.s.mount("config=config.toml");
            if self.live_file().dev() != device {
                return;
            }
        }
    }
}

fn ship_through_rolls_a_restart_and_a_remount(s: &Scratch, shippers: &[Shipper]) {
    s.mount_with_config(&format!("[[rule]]\npath = '*.log'\nroll-to = 'beside'\nroll-size = {ROLL_SIZE}"));
    let mut log = Pipeline { s, writer: None, lines: 0, last_writes: Vec::new(), running: Vec::new() };
    log.append_lines();
    log.start(shippers);
    log.await_every_line();
    for round in 0..3 {
        log.roll();
        if round == 1 {
            s.sh("bookiefs restart m");
        }
        log.append_lines();
        log.await_every_line();
        // The shippers have found the new file by now. Only a notice of the append can bring these lines.
        log.append_lines();
        log.await_every_line();
    }
    log.stop();

    log.remount_as_another_device();
    log.append_lines();
    let (late, early): (Vec<_>, Vec<_>) = shippers.iter().partition(|shipper| shipper.reads_rolled_files());
    log.start(&early);
    log.await_every_line();
    log.roll();
    log.append_lines();
    log.start(&late);
    log.await_every_line();
    log.append_lines();
    log.await_every_line();
    log.stop();
}

#[test]
fn tail_rsyslog_syslog_ng_and_fail2ban_follow_rolls_a_restart_and_a_remount() {
    use Shipper::*;
    let s = scratch!(
        "rsyslogd",
        "/usr/bin/python3",
        &format!("'{UNPACKED}/usr/sbin/syslog-ng'"),
        &format!("'{UNPACKED}/usr/bin/fail2ban-server'")
    );
    ship_through_rolls_a_restart_and_a_remount(&s, &[Tail, Rsyslog, RsyslogWithPattern, SyslogNg, Fail2ban]);
    assert!(Fail2ban.read(&s, "out").contains("uses pyinotify"), "fail2ban fell back to polling");
}

#[test]
#[ignore = "builds an OpenTelemetry Collector; run by tests/run.sh --soak"]
fn the_opentelemetry_collector_follows_rolls_a_restart_and_a_remount() {
    if !can_run(&["go"]) {
        return;
    }
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mount/collector/manifest.yaml");
    // The builder must be of the same release as the components.
    let script = r#"mkdir -p "$0"; cd "$0"; release=$(awk '/gomod:/ { print $NF; exit }' "$1")
                    go run "go.opentelemetry.io/collector/cmd/builder@$release" --config "$1""#;
    assert!(shell(script).args([COLLECTOR_DIR, manifest]).status().unwrap().success(), "cannot build it");
    let s = scratch!();
    ship_through_rolls_a_restart_and_a_remount(&s, &[Shipper::Collector]);
}
