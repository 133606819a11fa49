# shellcheck shell=bash
# Sourced by the scripts that set a machine up.

PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

# need PROGRAM:PACKAGE...
# Installs the Debian packages of the programs that are missing. Where it cannot, it names them and fails.
need() {
    local pair missing=() as_root=()
    for pair; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    if ! { command -v apt-get >/dev/null && "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null; }; then
        echo "Please install these packages (Debian's names), then run this again: ${missing[*]}" >&2
        return 1
    fi
}

need_to_build() {
    if ! command -v cargo >/dev/null; then
        echo "Please install Rust 1.95 or later (https://rustup.rs), then run this again." >&2
        return 1
    fi
    need cc:build-essential fusermount3:fuse3
}
