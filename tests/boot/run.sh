#!/usr/bin/env bash
# Runs the named boot tests, or all. Each boots Debian 12 in qemu with no network, where a probe does the checking.
# Set BOOKIEFS_DEB to a package to skip the build.
set -euo pipefail
cd "$(dirname "$0")/../.."

(($#)) || set -- adoption kubernetes
for name; do
    if [[ ! -x tests/boot/$name/run.sh ]]; then
        echo "There is no boot test \"$name\". Name adoption or kubernetes, or none to run both." >&2
        exit 2
    fi
done
if ((EUID)); then
    echo "The boot tests need root, to make the guest's files." >&2
    exit 1
fi

BOOKIEFS_DEB=${BOOKIEFS_DEB:-$(mount-scripts/build-deb.sh | tail -n 1)}
export BOOKIEFS_DEB
for name; do
    "tests/boot/$name/run.sh"
done
echo "All boots have passed."
