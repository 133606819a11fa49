//! Real daemons and logging libraries, unmodified. Every server listens on a unix socket.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fixture::*;

fn start_nginx(s: &Scratch) -> Pid {
    let dir = s.dir.display();
    let temp: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {dir}/{it};"))
        .concat();
    let config = format!(
        "daemon off; user nobody nogroup; worker_processes 2; pid {dir}/nginx.pid; events {{}}
         http {{ {temp} log_format short '$arg_n $status end'; access_log {dir}/m/access.log short;
                 server {{ listen unix:{dir}/nginx.sock; return 204; }} }}"
    );
    fs::write(s.path("nginx.conf"), config).unwrap();
    let pid = s.spawn("exec nginx -e $D/error.log -c $D/nginx.conf");
    wait_for("nginx", || UnixStream::connect(s.path("nginx.sock")).is_ok());
    pid
}

fn request(dir: &Path, number: u64) {
    let mut stream = UnixStream::connect(dir.join("nginx.sock")).unwrap();
    let mut response = String::new();
    write!(stream, "GET /?n={number} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 204"), "{response}");
}

/// Keeps nginx busy during `meanwhile`, and checks that each request was logged once.
fn under_nginx(s: &Scratch, meanwhile: impl FnOnce(Pid)) {
    let nginx = start_nginx(s);
    let stop = AtomicBool::new(false);
    let dir = &s.dir;
    let mut sent: Vec<u64> = std::thread::scope(|scope| {
        let client = |first: u64| {
            (first..)
                .step_by(3)
                .take(500_000)
                .take_while(|_| !stop.load(Ordering::Relaxed))
                .inspect(|n| request(dir, *n))
                .collect::<Vec<_>>()
        };
        let clients = [0, 1, 2].map(|first| scope.spawn(move || client(first)));
        let guard = Stop(&stop);
        meanwhile(nginx);
        drop(guard);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    s.finish(nginx, Some(Signal::SIGQUIT));
    sent.sort();
    let expected: Vec<String> = sent.iter().map(|number| format!("{number} 204 end")).collect();
    assert!(
        sent.len() > 100 && s.sh("sort -n m/access.log*; cat error.log") == expected.join("\n"),
        "{}",
        s.sh("cat error.log")
    );
}

#[test]
fn nginx_logs_every_request_once_through_ten_rotations() {
    let s = scratch!("root", "nginx");
    s.mount("");
    under_nginx(&s, |nginx| {
        for rotation in 0..10 {
            wait_for("some lines", || fs::metadata(s.path("m/access.log")).is_ok_and(|log| log.len() > 3000));
            s.sh(&format!("mv m/access.log m/access.log.{rotation}"));
            kill(nginx, Signal::SIGUSR1).unwrap();
        }
    });
}

#[test]
fn nginx_does_not_notice_its_worker_being_killed_and_restarted() {
    let s = scratch!("root", "nginx");
    s.mount("");
    under_nginx(&s, |_| super::service::kill_and_restart(&s));
}

fn start_rsyslog(s: &Scratch) -> UnixDatagram {
    let dir = s.dir.display();
    let config = format!(
        r#"global(workDirectory="{dir}" processInternalMessages="off")
           module(load="imuxsock" SysSock.Use="off")
           input(type="imuxsock" Socket="{dir}/syslog.sock" RateLimit.Interval="0")
           template(name="short" type="string" string="%msg:2:$%\n")
           if $programname == "test" then action(type="omfile" file="{dir}/m/syslog" sync="on" template="short"
               action.resumeRetryCount="-1" action.resumeInterval="1")"#
    );
    fs::write(s.path("rsyslog.conf"), config).unwrap();
    s.spawn("exec rsyslogd -n -f $D/rsyslog.conf -i $D/rsyslog.pid 2> rsyslog.err");
    let socket = UnixDatagram::unbound().unwrap();
    wait_for("rsyslog", || socket.connect(s.path("syslog.sock")).is_ok());
    socket
}

fn syslog(socket: &UnixDatagram, number: u64) {
    socket.send(format!("<14>test: {}", line(0, number).trim_end()).as_bytes()).unwrap();
}

#[test]
fn rsyslog_syncs_every_line() {
    let s = scratch!("rsyslogd");
    s.mount("sync-interval=1h");
    let socket = start_rsyslog(&s);
    for number in 0..2000 {
        syslog(&socket, number);
    }
    wait_for("the lines", || s.sh("cat m/syslog | wc -l || :") == "2000");
    assert_eq!(count_lines(&fs::read_to_string(s.path("m/syslog")).unwrap()), [2000]);
    wait_for("the last sync", || s.sh("awk '$3 == $4 + 1 { print $7 }' m/.bookie/ledgers") == "syslog");
}

#[test]
fn nginx_and_rsyslog_come_through_a_full_disk_with_no_half_line() {
    let s = scratch!("root", "nginx", "rsyslogd");
    s.mount("capacity=64MiB");
    start_nginx(&s);
    let socket = start_rsyslog(&s);
    let mut numbers = 0..;
    let mut log_until = |what: &str, done: &dyn Fn() -> bool| {
        wait_for(what, || {
            for number in numbers.by_ref().take(20) {
                request(&s.dir, number);
                syslog(&socket, number);
            }
            done()
        })
    };
    let sizes =
        || ["m/access.log", "m/syslog"].map(|log| fs::metadata(s.path(log)).map_or(0, |log| log.len()));
    log_until("first lines", &|| sizes().iter().all(|size| *size > 0));
    s.fails("cat /dev/urandom >> m/big", "No space left");
    log_until("refusals", &|| {
        ["access.log by nginx", "ENOSPC: write to syslog"].iter().all(|it| s.report("events").contains(it))
    });
    let stuck = sizes();
    s.sh("rm m/big");
    log_until("more lines", &|| sizes().iter().zip(stuck).all(|(size, stuck)| *size > stuck + 5000));
    assert_eq!(
        s.sh("grep -vE '^[0-9]+ 204 end$' m/access.log || :; grep -vE '^0 [0-9]+ x* end$' m/syslog || :"),
        ""
    );
}

#[test]
fn logrotate_loses_no_line_in_any_of_its_ways() {
    for directives in [
        "create 640",
        "create\ncompress",
        "create\ndateext\ndateformat -%s",
        "create\nolddir old\ncreateolddir",
        "copytruncate",
    ] {
        let s = scratch!("logrotate");
        s.mount(if directives == "copytruncate" { "on-truncate=retire" } else { "" });
        fs::write(
            s.path("rotate.conf"),
            format!("{}/m/app.log {{\nrotate 9\n{directives}\n}}\n", s.dir.display()),
        )
        .unwrap();
        // A `>` writer, which does not use O_APPEND.
        let mut log = fs::File::create(s.path("m/app.log")).unwrap();
        for round in 0..3 {
            for number in round * 100..round * 100 + 100 {
                log.write_all(line(0, number).as_bytes()).unwrap();
            }
            if round == 0 || round == 1 && !directives.contains("dateext") {
                assert_eq!(s.sh("chmod 644 rotate.conf; logrotate -f -s state rotate.conf 2>&1"), "");
                if directives != "copytruncate" {
                    log = s.appender("m/app.log", 0);
                }
            }
        }
        let text = s.sh("zcat -f $(find m -name 'app.log?*' | sort -r) m/app.log") + "\n";
        assert_eq!(count_lines(&text), [300], "{directives}");
        assert!(directives != "copytruncate" || s.whole_history("app.log") + "\n" == text);
    }
}

#[test]
fn python_logging_works_with_each_file_handler() {
    let s = scratch!("python3");
    s.mount("");
    s.sh(r#"python3 -c '
import logging, logging.handlers as h, os
log = logging.getLogger()
for handler in logging.FileHandler("m/plain"), h.RotatingFileHandler("m/rotating", maxBytes=500, backupCount=99), h.WatchedFileHandler("m/watched"):
    log.addHandler(handler)
for n in range(1, 1001):
    log.error("%d", n)
    if n % 300 == 0:
        os.rename("m/watched", f"m/watched.{1000 - n}")
'
    for name in plain rotating watched; do cat $(ls -vr m/$name*) | cmp - <(seq 1000); done; test -e m/rotating.5"#);
}

#[test]
fn java_util_logging_rotates_and_starts_again() {
    let s = scratch!("javac");
    s.mount("on-truncate=retire");
    let program = r#"import java.util.logging.*;
        public class Main { public static void main(String[] args) throws Exception {
            FileHandler handler = new FileHandler("m/java.%g", 500, 50, Boolean.parseBoolean(args[1]));
            handler.setFormatter(new Formatter() { public String format(LogRecord it) { return it.getMessage() + "\n"; } });
            for (int n = 1; n <= 500; n++) handler.publish(new LogRecord(Level.INFO, "" + (Integer.parseInt(args[0]) + n)));
            handler.close();
        } }"#;
    fs::write(s.path("Main.java"), program).unwrap();
    s.sh("javac Main.java; java Main 0 false; java Main 500 true; java Main 1000 false; cat $(ls -vr m/java.*) | cmp - <(seq 1500)");
}

#[test]
fn redis_keeps_its_data_through_an_aof_rewrite_and_a_restart() {
    let s = scratch!("redis-server");
    s.mount("");
    let redis = |command: &str| s.sh(&format!("redis-cli -s redis.sock {command} 2>&1 || :"));
    let start = || {
        let pid = s.spawn("exec redis-server --port 0 --unixsocket $D/redis.sock --dir $D/m --appendonly yes --appendfsync always --save '' >> redis.log");
        wait_for("redis", || redis("ping") == "PONG");
        pid
    };
    let server = start();
    redis("-r 500 incr counter");
    redis("bgrewriteaof");
    wait_for("the rewrite", || {
        s.sh("cat redis.log").contains("Background AOF rewrite finished successfully")
    });
    redis("-r 500 incr counter");
    s.finish(server, Some(Signal::SIGKILL));
    start();
    assert_eq!(redis("get counter"), "1000");
}
