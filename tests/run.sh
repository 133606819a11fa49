#!/usr/bin/env bash
# Installs what the tests need, and runs them. Arguments, such as part of a name, go to the test harness.
# --soak runs the long versions. The tests that need root say so, and are skipped without it.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=mount-scripts/prerequisites.sh
. mount-scripts/prerequisites.sh

long=()
if [[ ${1:-} == --soak ]]; then
    export BOOKIEFS_SOAK=1
    long=(--include-ignored)
    shift
fi

need_to_build
need mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs promtool:prometheus systemd-analyze:systemd \
    setpriv:util-linux nginx:nginx-light rsyslogd:rsyslog logrotate:logrotate redis-server:redis-server rsync:rsync \
    inotifywait:inotify-tools setfattr:attr /usr/bin/python3:python3 javac:default-jdk-headless git:git mvn:maven pgrep:procps strace:strace faketime:faketime jq:jq ||
    echo "The tests that need those will say that they were skipped." >&2

cargo test --locked -- "${long[@]}" "$@"
