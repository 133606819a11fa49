//! Clusters that are sound, and unlike the usual one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::on_own_cluster;
use crate::fixture::*;

const ON: &str = "cluster=$CLUSTER,volume=v,ensemble=1";

/// Passes on all requests but those for the disk's usage, as if the bookie's read pool never got to those.
fn withhold_disk_probes(mut client: &TcpStream, mut bookie: &TcpStream) -> io::Result<()> {
    const OPERATION_AT: usize = 5;
    const GET_BOOKIE_INFO: u8 = 8;
    loop {
        let mut len = [0; 4];
        client.read_exact(&mut len)?;
        let mut request = vec![0; u32::from_be_bytes(len) as usize];
        client.read_exact(&mut request)?;
        if request[OPERATION_AT] != GET_BOOKIE_INFO {
            bookie.write_all(&[&len[..], &request].concat())?;
        }
    }
}

/// Returns the port on which it listens.
fn start_proxy(bookie_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(bookie) = TcpStream::connect(("127.0.0.1", bookie_port)) else { return };
            let (mut from, mut to) = (bookie.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                withhold_disk_probes(&client, &bookie).or_else(|_| bookie.shutdown(Shutdown::Both))
            });
        }
    });
    port
}

#[test]
fn a_bookie_that_never_tells_its_usage_is_alive_with_writers_and_without() {
    let Some((cluster, s)) = on_own_cluster(1, false) else { return };
    let bookie = cluster.port + 1;
    s.sh(&format!("$DEV java $PEER redirect 127.0.0.1:{bookie} {} >&2", start_proxy(bookie)));
    s.mount(&format!("{ON},cluster-timeout=1s"));
    let mut log = s.appender("m/log", libc::O_DSYNC);
    for has_writer in [true, false] {
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(6500) {
            if has_writer {
                log.write_all(b"line\n").unwrap();
            }
            assert_eq!(s.report("state"), "writable\n");
            assert!(s.report("bookies").contains("writable 0.0000 0 0 "), "{}", s.report("bookies"));
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    log.write_all(b"last\n").unwrap();
}

#[test]
fn a_cluster_with_no_instance_id_has_volumes_and_is_known_from_its_successor() {
    let Some((_cluster, s)) = on_own_cluster(1, false) else { return };
    s.sh("$DEV zk delete /ledgers/INSTANCEID >&2");
    s.mount(ON);
    assert_eq!(s.sh("echo kept >> m/log; bookiefs unmount m; bookiefs mount store m; cat m/log"), "kept");
    s.sh("$DEV zk delete /ledgers/LAYOUT >&2");
    wait_for("the holder to notice", || s.report("status").contains("has been formatted"));
}

#[test]
#[ignore = "makes and deletes 100,000 nodes; run by tests/run.sh --soak"]
fn a_volume_can_have_more_entry_logs_than_javas_client_could_list() {
    let Some((_cluster, s)) = on_own_cluster(1, false) else { return };
    s.mount(ON);
    s.sh("seq 100000 > m/log; bookiefs unmount m; VOLUME=v $DEV java $PEER add-logs 100000 >&2");
    s.fails("$DEV zk ls /ledgers-bookiefs/v/log >&2", "ConnectionLoss");
    s.sh(&format!(
        "bookiefs volume ledgers $CLUSTER v | grep -q ' log '; bookiefs export nowhere out -o {ON}"
    ));
    // The catalog lists none of them, so the mount must find them all in order to delete them.
    s.sh("bookiefs mount store m; seq 100000 | cmp - m/log; cmp m/log out/log; bookiefs unmount m");
    assert!(s.sh("$DEV zk ls /ledgers-bookiefs/v/log").contains("[0000000001]"));
}
