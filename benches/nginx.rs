//! One nginx process under wrk, with an access log that takes one `write()` a request.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;

use crate::peers::run;
use crate::writers::Outcome;

const CONNECTIONS: usize = 32;

struct Nginx {
    process: Child,
    address: SocketAddr,
}

impl Nginx {
    /// Everything but the access log goes into `home`.
    fn start(home: &Path, access_log: &Path) -> Nginx {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{
                 client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                 uwsgi_temp_path temp; scgi_temp_path temp;
                 access_log {access_log:?};
                 keepalive_requests 1000000000;
                 server {{ listen {address}; return 200; }}
             }}"
        );
        fs::write(home.join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        command.arg("-p").arg(home).args(["-c", "nginx.conf", "-e", "stderr"]);
        let mut nginx = Nginx { process: command.spawn().expect("cannot run nginx"), address };
        while TcpStream::connect(address).is_err() {
            assert_eq!(nginx.process.try_wait().unwrap(), None, "nginx did not start");
            std::thread::sleep(Duration::from_millis(5));
        }
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = kill(Pid::from_raw(self.process.id() as i32), SIGTERM);
            let _ = self.process.wait();
        }
    }
}

/// A word from the line of wrk's report that contains `label`.
fn word<'a>(report: &'a str, label: &str, index: usize) -> &'a str {
    let Some(line) = report.lines().rfind(|line| line.contains(label)) else {
        panic!("wrk did not print {label:?}:\n{report}");
    };
    line.split_whitespace().nth(index).unwrap()
}

/// Loads nginx for two seconds with its access log in `dir`, then checks and deletes the log.
pub fn serve_requests(dir: &Path) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    let access_log = std::path::absolute(dir.join("access.log")).unwrap();
    let nginx = Nginx::start(home.path(), &access_log);
    let report = run(Command::new("wrk")
        .args(["-t1", &format!("-c{CONNECTIONS}"), "-d2s", "--latency"])
        .arg(format!("http://{}/", nginx.address)));
    drop(nginx);
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");

    // wrk does not count the request that each connection has in flight when the time is up.
    let requests: usize = word(&report, " requests in ", 0).parse().unwrap();
    let lines = BufReader::with_capacity(1 << 17, File::open(&access_log).unwrap()).lines();
    let logged = lines.filter(|line| line.as_ref().unwrap().contains("\"GET / HTTP/1.1\" 200 ")).count();
    assert!((requests..=requests + CONNECTIONS).contains(&logged), "{logged} lines for {requests} requests");
    fs::remove_file(&access_log).unwrap();

    let microseconds = |text| humantime::parse_duration(text).unwrap().as_secs_f64() * 1e6;
    Outcome {
        rate: word(&report, "Requests/sec:", 1).parse().unwrap(),
        p99: microseconds(word(&report, " 99% ", 1)),
        longest: microseconds(word(&report, "Latency   ", 3)),
    }
}
