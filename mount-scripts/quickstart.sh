#!/usr/bin/env bash
# Builds bookiefs, mounts a scratch store and shows what it does. It leaves nothing mounted.
# Set BOOKIEFS to a binary to skip the build.
set -euo pipefail

if [[ -z ${BOOKIEFS:-} ]]; then
    cd "$(dirname "$0")/.."
    # shellcheck source=mount-scripts/prerequisites.sh
    . mount-scripts/prerequisites.sh
    need_to_build
    cargo build --release --locked
    BOOKIEFS=$(realpath "${CARGO_TARGET_DIR:-target}")/release/bookiefs
fi
bookiefs() { "$BOOKIEFS" "$@"; }

scratch=$(mktemp -d)
trap 'bookiefs unmount --lazy "$scratch/logs" 2>/dev/null || :; rm -rf --one-file-system "$scratch"' EXIT
cd "$scratch"

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

refused() {
    if show "$1" 2>&1 | sed 's/^.*line [0-9]*: //'; then
        echo "That should have been refused." >&2
        exit 1
    fi
}

show 'bookiefs mount store logs -o capacity=64MiB'
if [[ $(<logs/.bookie/state) != writable ]]; then
    cat logs/.bookie/status
    echo "The disk of $scratch is too full for the tour. Set TMPDIR to a directory on another." >&2
    exit 1
fi
show 'echo hello >> logs/app.log; cat logs/app.log'
refused 'echo oops > logs/app.log'
refused 'cat /dev/urandom >> logs/big'
show 'cat logs/.bookie/status'
show 'echo "set when-full read-only" > logs/.bookie/control'
refused 'echo more >> logs/app.log'
show 'rm logs/big; bookiefs gc logs; cat logs/.bookie/state'
show 'echo again >> logs/app.log; cat logs/app.log'
show 'bookiefs unmount logs'
printf '\nThe program is %s\n' "$BOOKIEFS"
