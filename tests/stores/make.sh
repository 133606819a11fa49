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
work=$(mktemp -d)
cd "$work"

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

# A use of each feature, in a directory whose name ends in $1.
use_features() {
    mkdir -p "features$1/limited"
    cd "features$1"

    echo early >stepped
    set_clock -2h
    echo earlier >>stepped
    set_clock +0

    echo first >log
    mv log moved
    echo second >log
    touch -a -d 2001-01-01 moved
    setfattr -n user.note -v kept moved
    setfacl -m u:12:r moved
    setfacl -d -m g:34:rx limited

    for line in one two three; do
        echo "$line is a line that fills a part" >>rolling
    done
    bookiefs read rolling --by-name --cursor shipper >/dev/null
    echo unread >>rolling

    { head -c 100000 /dev/zero >limited/full || :; } 2>&1 | grep -q 'quota exceeded'
    mknod special-char c 1 3
    mknod special-block b 7 0

    # On a volume, the content of such a file stays on the host.
    touch in-place
    if [[ ! $CLUSTER ]]; then
        echo before >in-place
        echo after >in-place
    fi
}

set_clock() {
    echo "$1" >"$work/offset.new" && mv "$work/offset.new" "$work/offset"
}

mount_store() {
    LD_PRELOAD=$(faketime -m now printenv LD_PRELOAD) FAKETIME_TIMESTAMP_FILE=$work/offset FAKETIME_NO_CACHE=1 \
        FAKETIME_DONT_FAKE_MONOTONIC=1 bookiefs mount store m -o "$options" --config config.toml
}

cat >config.toml <<'END'
rule = [
    { path = "*/rolling", roll-size = 20, roll-to = "beside" },
    { path = "*/limited/", quota = "64KiB" },
    { path = "unlinked", quota = "64KiB" },
    { path = "*/in-place", in-place = true },
]
END
set_clock +0

if [[ ! $CLUSTER ]]; then
    mkdir m
    echo adopted >m/adopted
    bookiefs adopt m --store store --no-boot -o "$options" >/dev/null
    bookiefs unmount m
fi

mount_store
(cd m && use_features -checkpointed)
for codec in zstd lz4 none; do
    echo "set compression $codec" >m/.bookie/control
    (cd m && fill "-$codec")
    echo checkpoint >m/.bookie/control
done
seq 100 >m/sealed && bookiefs seal m/sealed >/dev/null
bookiefs read m/rotated --cursor reader --no-ack >/dev/null && bookiefs ack m/rotated --cursor reader 0 2
bookiefs unmount m

# The rest is only in the journal, as after a crash.
mount_store
(cd m && fill -journal)
(cd m && use_features -journal)
bookiefs attest m >receipt
"$here/describe.sh" >expected

# This file is deleted and still open at the crash.
touch -r m described
exec 3>m/unlinked
echo open >&3
rm m/unlinked
touch -m -r described m
sync m
grep -oP '_pid": \K\d+' m/.bookie/status.json | tac | xargs kill -KILL
exec 3>&-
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
# This format keeps the whole of an in-place file's mtime.
tar --format=posix --numeric-owner -czf "$here/$1" made-by expected receipt "${kept[@]}"
rm -r "$work"
