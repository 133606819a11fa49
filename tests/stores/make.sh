#!/usr/bin/env bash
# Makes the archive by which later versions are held to this one's format. Run it once for each new
# format, as root, with the released bookiefs on PATH. An archive that has been committed never changes.
#
#     make.sh store-N.tar.gz
#     make.sh volume-N.tar.gz CLUSTER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export CLUSTER=${2:-} VOLUME=kept
options=journal-size=4MiB,entry-log-size=1MiB,on-truncate=retire,log-file=/dev/null${CLUSTER:+,cluster=$CLUSTER,volume=$VOLUME}
cd "$(mktemp -d)"

# One of everything, under names that end in $1.
fill() {
    mkdir -p "dir$1/deep"
    seq 3000 >"dir$1/deep/numbers"
    printf 'odd\n' >"dir$1/$(printf 'a b\xff')"
    ln "dir$1/deep/numbers" "hard$1"
    ln -s "dir$1/deep" "link$1"
    mkfifo "fifo$1"
    echo before >"sparse$1" && truncate -s 1M "sparse$1" && echo after >>"sparse$1"
    chown 12:34 "sparse$1" && chmod 640 "sparse$1"
    echo doomed >"gone$1" && rm "gone$1"
    echo "retired $1" >>rotated && : >rotated && echo "live $1" >>rotated
}

bookiefs mount store m -o "$options"
for codec in zstd lz4 none; do
    echo "set compression $codec" >m/.bookie/control
    (cd m && fill "-$codec")
    echo checkpoint >m/.bookie/control
done
seq 100 >m/sealed && bookiefs seal m/sealed >/dev/null
bookiefs read m/rotated --cursor reader --no-ack >/dev/null && bookiefs ack m/rotated --cursor reader 0 2
bookiefs unmount m

# The rest is only in the journal, as after a crash.
bookiefs mount store m -o "$options"
(cd m && fill -journal)
sync m
"$here/describe.sh" >expected
grep -oP '_pid": \K\d+' m/.bookie/status.json | tac | xargs kill -KILL
bookiefs unmount m
flock store bookiefs --version >made-by

kept=(store)
if [[ $CLUSTER ]]; then
    bookiefs check store
    "$here/../../mount-scripts/dev-cluster.sh" java "$here/../mount/cluster/Peer.java" dump nodes >/dev/null
    mkdir ledgers
    for id in $(bookiefs volume ledgers "$CLUSTER" "$VOLUME" | awk 'NR > 1 { print $1 }'); do
        bookiefs volume cat "$CLUSTER" "$id" >"ledgers/$id"
    done
    bookiefs volume destroy "$CLUSTER" "$VOLUME"
    kept=(nodes ledgers)
fi
tar --numeric-owner -czf "$here/$1" made-by expected "${kept[@]}"
rm -r "$PWD"
