#!/usr/bin/env bash
# Builds the Debian package, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=mount-scripts/prerequisites.sh
. mount-scripts/prerequisites.sh

need_to_build
need dpkg-shlibdeps:dpkg-dev
command -v cargo-deb >/dev/null || cargo install --locked cargo-deb

cargo build --release --locked
target/release/bookiefs manual target/release/manual
cargo deb --no-build
