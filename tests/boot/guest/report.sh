# shellcheck shell=bash
# Sourced by each probe, which defines `explain`. What the probe prints goes to /probe/report-N, for boot N.
set -Eeuo pipefail
# The host's command line has no such word, so a probe that is started there ends here.
boot=$(grep -oP 'bookiefs-probe=\K[0-9]+' /proc/cmdline)
exec >"/probe/report-$boot" 2>&1
# This goes to stderr, so that it reaches the report from within a command substitution too.
trap '{ echo "FAILED in line $LINENO: $BASH_COMMAND"; explain; } >&2' ERR

passed() { echo "ok: $*"; }
is_bookiefs() { [[ $(findmnt --noheadings --output FSTYPE --mountpoint "$1" || :) == fuse.bookiefs ]]; }
pid_of() { jq ".$1_pid" "$2/.bookie/status.json"; }
