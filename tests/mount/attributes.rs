//! Attributes that have no field in an inode's row.

use crate::fixture::*;

#[test]
fn a_file_keeps_its_birth_time_whatever_its_other_times_become() {
    let s = scratch!();
    s.mount("");
    let birth = s.sh("touch m/f; echo x >> m/f; stat -c %.9W m/f");
    let now: f64 = s.sh("date +%s").parse().unwrap();
    assert!((now - birth.parse::<f64>().unwrap()).abs() < 60.0, "{birth}");
    assert!(!s.report("status").contains("birth-times"));
    s.sh("touch -d 2001-01-01 m/f; mv m/f m/g; bookiefs unmount m");
    s.mount("");
    assert_eq!(s.sh("stat -c '%.9W %x' m/g | cut -d- -f1"), format!("{birth} 2001"));
}

#[test]
fn an_unlinked_open_fifo_or_directory_outlives_a_worker() {
    let s = scratch!();
    s.mount("");
    let shown = s.sh(
        "mkfifo -m 640 m/p; mkdir -m 750 m/d; exec 3<> m/p 4< m/d; rm -d m/p m/d; bookiefs restart m > /dev/null
         stat --cached=never -L -c '%F %a %h' /dev/fd/3 /dev/fd/4; echo through >&3; head -n 1 <&3",
    );
    assert_eq!(shown, "fifo 640 0\ndirectory 750 0\nthrough");
}
