#!/usr/bin/env bash
# Installs what the tests need, and runs them. Arguments, such as part of a name, go to the test harness.
# --soak runs the long versions, and --boot those that boot Debian in qemu: all, or one of `adoption` and `kubernetes`.
# The tests that need root say so, and are skipped without it.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=mount-scripts/prerequisites.sh
. mount-scripts/prerequisites.sh

[[ ${1:-} != --boot ]] || exec tests/boot/run.sh "${@:2}"

long=()
if [[ ${1:-} == --soak ]]; then
    export BOOKIEFS_SOAK=1
    long=(--include-ignored)
    shift
fi

# unpack DIR PACKAGE...
# Unpacks Debian packages into DIR, with those that they need and the machine lacks. It installs and starts nothing.
unpack() {
    local dir=$1 as_root=() packages deb
    shift
    [[ ! -d $dir ]] || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Unpacking $* into $dir" >&2
    command -v apt-get >/dev/null && "${as_root[@]}" apt-get update -qq || return
    mapfile -t packages < <(apt-get install --simulate --reinstall --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }')
    rm -rf "$dir.debs"
    mkdir -p "$dir.debs"
    (cd "$dir.debs" && apt-get download -qq "${packages[@]}") || return
    for deb in "$dir.debs"/*.deb; do
        dpkg -x "$deb" "$dir.debs/root" || return
    done
    mv "$dir.debs/root" "$dir" && rm -r "$dir.debs"
}

need_to_build
need mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs promtool:prometheus systemd-analyze:systemd \
    setpriv:util-linux nginx:nginx-light rsyslogd:rsyslog logrotate:logrotate redis-server:redis-server rsync:rsync \
    inotifywait:inotify-tools setfattr:attr setfacl:acl sqlite3:sqlite3 sudo:sudo lastlog:login \
    /usr/bin/python3:python3 javac:default-jdk-headless git:git mvn:maven pgrep:procps strace:strace faketime:faketime jq:jq \
    zstd:zstd openssl:openssl ssh-keygen:openssh-client script:bsdutils ||
    echo "The tests that need those will say that they were skipped." >&2
# Installing syslog-ng would remove rsyslog, and installing fail2ban would start it.
unpack "${CARGO_TARGET_DIR:-target}/tmp/unpacked" syslog-ng-core fail2ban python3-pyinotify ||
    echo "The test of log shippers will say that it was skipped." >&2

if (($# || ${#long[@]})); then
    exec cargo test --locked -- "${long[@]}" "$@"
fi

# The tests on a cluster spend much of their time waiting, so they run beside the others, and report last.
cargo test --locked --no-run
on_cluster=$(mktemp)
trap 'rm "$on_cluster"' EXIT
cargo test --locked --test mount -- cluster:: >"$on_cluster" 2>&1 &
status=0
cargo test --locked --no-fail-fast -- --skip cluster:: || status=$?
wait $! || status=$?
cat "$on_cluster"
exit "$status"
