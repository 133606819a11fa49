//! `bookiefs grep` prints what GNU grep does, for seeded logs and patterns.

use std::io::Write;
use std::process::Output;

use fastrand::Rng;

use crate::fixture::*;

const WORDS: [&str; 14] = [
    "error",
    "Error",
    "errors",
    "warn",
    "GET",
    "a",
    "_",
    "kernel",
    "café",
    "CAFÉ",
    "日志",
    "10.0.0.1",
    "110.0.0.12",
    "500",
];
/// The byte that is not UTF-8 is no letter in Latin-1 either, or GNU grep would take it for one at `\<`, though not with -w.
const BETWEEN: [&[u8]; 12] = [b" ", b" ", b" ", b" ", b" ", b"=", b"-", b"", b".", b"\t", b"\xf7", b"\r"];

struct Log {
    text: Vec<u8>,
    /// Words that few lines have, so that filters come into play.
    ids: Vec<String>,
}

fn log(rng: &mut Rng) -> Log {
    let mut log = Log { text: Vec::new(), ids: Vec::new() };
    let newline: &[u8] = if rng.u8(..4) == 0 { b"\r\n" } else { b"\n" };
    while log.text.len() < 1_500_000 {
        // Some lines are longer than a block.
        let words = if rng.u32(..9000) == 0 { 40_000 } else { rng.usize(..14) };
        for _ in 0..words {
            if rng.u8(..12) == 0 {
                log.text.extend(log.ids.push_mut(format!("{:012x}", rng.u64(..1 << 48))).bytes());
            } else {
                log.text.extend(rng.choice(WORDS).unwrap().bytes());
            }
            log.text.extend(rng.choice(BETWEEN).unwrap());
        }
        log.text.extend(newline);
    }
    log.text.truncate(log.text.len() - rng.usize(..3));
    log
}

/// Its first matches are also its longest, which is where the two would differ with `-o`.
fn pattern(log: &Log, rng: &mut Rng) -> String {
    let [one, other] = [(); 2].map(|()| rng.choice(WORDS).unwrap());
    let [id, other_id] = [(); 2].map(|()| rng.choice(&log.ids).unwrap());
    match rng.u8(..16) {
        0..5 => id.clone(),
        5 => format!("{id}|{other_id}"),
        6 => format!("^{id}"),
        7 => format!(r"\<{}[0-9a-f]+", &id[..4]),
        8 => format!("{one} {other}"),
        9 => format!("^{one}.*{other}.?$"),
        10 => format!("{one}[^a-z]+{other}"),
        11 => format!("({one}[ =]){{2,}}"),
        12 => r"10\.0\.0\.1".into(),
        13 => rng.choice(["^$", "^.$", "$", "[[:space:]]warn"]).unwrap().into(),
        _ => one.into(),
    }
}

fn arguments(log: &Log, rng: &mut Rng) -> Vec<String> {
    let mut args = vec![if rng.u8(..5) == 0 { "-F".to_owned() } else { "-E".to_owned() }];
    for (flag, odds) in [("-i", 4), ("-v", 8), ("-c", 8), ("-x", 30)] {
        if rng.u8(..odds) == 0 {
            args.push(flag.into());
        }
    }
    let patterns: Vec<_> = (0..rng.usize(1..3)).map(|_| pattern(log, rng)).collect();
    // With -w, GNU grep passes over some empty matches and not others.
    if rng.bool() && !patterns.iter().any(|pattern| pattern.ends_with('$')) {
        args.push("-w".into());
    }
    // With -ow, GNU grep tries a shorter repetition for the first match in a line, but not for later ones.
    let may_need_shorter = args.iter().any(|arg| arg == "-w") && patterns[0].contains(['+', '{']);
    match rng.u8(..8) {
        0 if patterns.len() == 1 && !may_need_shorter => args.push("-o".into()),
        1..4 => {
            for flag in ["-A", "-B", "-C"].into_iter().filter(|_| rng.bool()).collect::<Vec<_>>() {
                args.push(format!("{flag}{}", rng.choice([0, 1, 2, 5, 4000]).unwrap()));
            }
        }
        _ => {}
    }
    if rng.u8(..5) == 0 {
        args.push(format!("-m{}", rng.choice([1, 2, 3000]).unwrap()));
    }
    args.extend(patterns.into_iter().flat_map(|pattern| ["-e".into(), pattern]));
    args
}

fn compare(s: &Scratch, name: &str, args: &[String]) {
    let run = |program: &str, dir: &str| -> Output {
        s.command(&format!("LC_ALL=C.UTF-8 timeout 100 {program} -h \"$@\" {dir}/{name}"))
            .arg("-")
            .args(args)
            .output()
            .unwrap()
    };
    let (ours, theirs) = (run("bookiefs grep", "m"), run("grep -a", "plain"));
    let lines = |output: &Output| {
        output
            .stdout
            .split(|byte| *byte == b'\n')
            .map(|line| format!("{:.300}", line.escape_ascii().to_string()))
            .collect::<Vec<_>>()
    };
    assert!(
        ours.stdout == theirs.stdout && ours.status == theirs.status,
        "{name} {args:?}: {} against {}, {:?}\n{}",
        ours.status,
        theirs.status,
        lines(&ours).into_iter().zip(lines(&theirs)).find(|(ours, theirs)| ours != theirs),
        String::from_utf8_lossy(&ours.stderr)
    );
}

#[test]
fn it_prints_what_gnu_grep_does_from_the_write_cache_from_blocks_and_through_filters() {
    let s = scratch!();
    s.mount("checkpoint-interval=1h");
    s.sh("mkdir plain");
    for seed in 0..rounds(4, 200) {
        let mut rng = Rng::with_seed(seed);
        let log = log(&mut rng);
        let name = format!("seed{seed}");
        std::fs::write(s.path("plain").join(&name), &log.text).unwrap();
        let mut file = s.appender(&format!("m/{name}"), 0);
        let mut rest = &log.text[..];
        while !rest.is_empty() {
            let longest = if rng.u32(..300) == 0 { 500_000 } else { 1000 };
            file.write_all(rest.split_off(..rng.usize(1..longest).min(rest.len())).unwrap()).unwrap();
            if rng.u32(..400) == 0 {
                s.control("checkpoint");
            }
        }
        for round in 0..45 {
            if round == 15 {
                s.control("gc");
            }
            compare(&s, &name, &arguments(&log, &mut rng));
        }
    }
}

#[test]
fn a_line_of_100_mib_is_searched_in_little_more_memory() {
    let s = scratch!();
    s.mount("");
    s.sh("{ echo first; head -c 75M /dev/urandom | base64 -w0; echo ' needle'; echo last; } > plain
          dd if=plain of=m/log bs=1M status=none; bookiefs gc m");
    for args in ["-w needle", "-C1 'needle$'", "-vc needle", "-o 'n..dle$'"] {
        s.sh(&format!(
            "(ulimit -d 200000; taskset -c 0 bookiefs grep -h {args} m/log) | cmp - <(grep {args} plain)"
        ));
    }
    s.sh("bookiefs read m/log | cmp - plain; bookiefs read -n 2 m/log | cmp - <(tail -n 2 plain)");
    let peak = s.sh(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", s.pid("worker")));
    assert!(peak.parse::<u64>().unwrap() < 200 << 10, "the worker took {peak} KiB");
}
