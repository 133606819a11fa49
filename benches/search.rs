//! `bookiefs grep` against ripgrep, and `bookiefs read` against `cat`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::peers::{Kind, Peer, binary, drop_caches, run};
use crate::writers::{self, log_text};
use crate::{MIB, ROUNDS, median, seconds};

const FILES: usize = 50;
/// A program that buffers its log writes about so much at a time.
const WRITE_SIZE: usize = 4096;
/// No line has a term that this could be looked up by.
const REGEX: &str = r"[0-9a-f]{4}ffff[0-9]{4}";

/// Access logs with a random id in each line.
struct Logs {
    files: Vec<Vec<File>>,
    lines: Vec<u8>,
    rng: fastrand::Rng,
    last_id: String,
}

impl Logs {
    /// Each of `dirs` gets the same.
    fn new(dirs: &[&Path]) -> Logs {
        let copies =
            |file| dirs.iter().map(|dir| writers::open(&dir.join(format!("{file}.log")), 0)).collect();
        Logs {
            files: (0..FILES).map(copies).collect(),
            lines: log_text(1, 8 * MIB as usize),
            rng: fastrand::Rng::with_seed(1),
            last_id: String::new(),
        }
    }

    /// The files take turns. Returns how many lines that was.
    fn write(&mut self, bytes: u64) -> usize {
        let mut lines = self.lines.split(|byte| *byte == b'\n').cycle();
        let mut written = 0;
        let mut count = 0;
        while written < bytes {
            for copies in &mut self.files {
                let mut text = Vec::new();
                while text.len() < WRITE_SIZE {
                    self.last_id = format!("{:032x}", self.rng.u128(..));
                    text.extend(lines.next().unwrap());
                    writeln!(text, " {}", self.last_id).unwrap();
                    count += 1;
                }
                for file in copies {
                    file.write_all(&text).unwrap();
                }
                written += text.len() as u64;
            }
        }
        count
    }
}

fn command(program: impl Into<PathBuf>, args: &[&str], path: &Path) -> Command {
    let mut command = Command::new(program.into());
    command.args(args).arg(path);
    command
}

fn make_cold(peer: &Peer) {
    peer.remount_cold();
    // The pause lets the index open, as it has on any mount that is in use.
    std::thread::sleep(Duration::from_secs(1));
    drop_caches();
    // The programs themselves are not what is being measured.
    for program in [binary(), "rg".into(), "gzip".into(), "cat".into()] {
        run(Command::new(program).arg("--version"));
    }
}

/// Prints the median times of two commands, warm and cold.
fn compare(peer: &Peer, work: &str, mut commands: [Command; 2]) {
    for is_cold in [false, true] {
        let mut turn = |command: &mut Command| {
            if is_cold {
                make_cold(peer);
            } else {
                run(command);
            }
            seconds(|| drop(run(command)))
        };
        let rounds: Vec<_> = (0..ROUNDS).map(|_| commands.each_mut().map(&mut turn)).collect();
        let [ours, theirs] = [0, 1].map(|which| median(rounds.iter().map(|round| round[which])));
        let state = if is_cold { "cold" } else { "warm" };
        println!("| {work}, {state} | {ours:.3} | {theirs:.3} | {:.2} |", theirs / ours);
    }
}

/// Both have to find the same lines.
fn compare_searches(peer: &Peer, work: &str, mut commands: [Command; 2]) {
    let [ours, theirs] = commands.each_mut().map(|command| {
        let mut lines: Vec<_> = run(command).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    });
    assert_eq!(ours, theirs);
    compare(peer, work, commands);
}

pub fn against_ripgrep(base: &Path) {
    let [peer, plain, packed] =
        [Kind::Bookiefs, Kind::Native, Kind::Native].map(|kind| Peer::new(kind, base));
    let mut logs = Logs::new(&[&peer.dir, &plain.dir, &packed.dir]);
    logs.write(1024 * MIB);
    let id = logs.last_id.clone();
    logs.write(1024 * MIB);
    drop(logs);
    run(Command::new("sh").args(["-c", "ls | xargs -P2 -n5 gzip"]).current_dir(&packed.dir));
    let collecting = seconds(|| drop(peer.bookiefs("gc")));

    println!("| Seconds | bookiefs | peer | × as fast |\n|---|--:|--:|--:|");
    let grep = |args: &[&str]| command(binary(), &[&["grep", "-h"], args].concat(), &peer.dir);
    let rg = |args: &[&str], dir| command("rg", &[&["--no-config", "--no-filename"], args].concat(), dir);
    compare_searches(
        &peer,
        "`grep -w ID` and `rg` on plain files",
        [grep(&["-w", &id]), rg(&["-w", &id], &plain.dir)],
    );
    for regex in ["POST|ffffff[0-9]", REGEX] {
        let work = format!("`grep '{}'` and `rg -z` on gzipped files", regex.replace('|', r"\|"));
        compare_searches(&peer, &work, [grep(&[regex]), rg(&["-z", regex], &packed.dir)]);
    }

    // The file has to be larger than the worker's read cache.
    let whole = peer.dir.join("whole");
    let mut file = writers::open(&whole, 0);
    for number in 0..FILES / 4 {
        for chunk in fs::read(plain.dir.join(format!("{number}.log"))).unwrap().chunks(WRITE_SIZE) {
            file.write_all(chunk).unwrap();
        }
    }
    drop(file);
    peer.bookiefs("gc");
    run(command("sh", &["-c", "\"$0\" read \"$1\" | cmp - \"$1\""], &binary()).arg(&whole));
    let mut readers = [command(binary(), &["read"], &whole), command("cat", &[], &whole)];
    for reader in &mut readers {
        reader.stdout(Stdio::null());
    }
    compare(&peer, "`read` of one file and `cat` on the mount", readers);

    let bytes = &peer.status()["bytes"];
    let share = bytes["filters"].as_f64().unwrap() / bytes["live"].as_f64().unwrap();
    println!("\nFilters take {share:.3} of the compressed data. The first `gc` took {collecting:.1} s.");
}

/// The same stretch of all logs, in the middle of their history, when that is ten times as long.
pub fn window(base: &Path) {
    let now = || {
        std::thread::sleep(Duration::from_millis(2));
        let now = format!("@{:.3}", std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
        std::thread::sleep(Duration::from_millis(2));
        now
    };
    let [short, long] = [205 * MIB, 2048 * MIB].map(|history| {
        // That is five minutes' worth, if the longer history is a day's.
        let stretch = 2048 * MIB / 288;
        let peer = Peer::new(Kind::Bookiefs, base);
        let mut logs = Logs::new(&[&peer.dir]);
        logs.write((history - stretch) / 2);
        let since = now();
        let lines = logs.write(stretch);
        let until = now();
        logs.write((history - stretch) / 2);
        drop(logs);
        peer.bookiefs("gc");
        let mut read = command(binary(), &["read", "--since", &since, "--until", &until], &peer.dir);
        assert_eq!(run(&mut read).lines().count(), lines);
        read.stdout(Stdio::null());
        (peer, read)
    });
    let mut both = [short, long];
    for state in ["warm", "cold"] {
        let turn = |(peer, read): &mut (Peer, Command)| {
            if state == "cold" {
                make_cold(peer);
            }
            seconds(|| drop(run(read)))
        };
        let rounds: Vec<_> = (0..3 * ROUNDS).map(|_| both.each_mut().map(turn)).collect();
        let [short, long] = [0, 1].map(|which| 1e3 * median(rounds.iter().map(|round| round[which])));
        println!(
            "7 MiB of all {FILES} logs, {state}: {short:.0} ms within 205 MiB, {long:.0} ms within 2 GiB: {:.2} times",
            long / short
        );
    }
}
