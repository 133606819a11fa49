#!/usr/bin/env bash
# Prints all that the mount `m` shows of what make.sh stored, in terms that later versions must keep.
set -euo pipefail
export LC_ALL=C
cd m
find . .bookie/retired -path ./.bookie -prune -o -printf '%p %y %i %m %U:%G %n %s %T@ %l\n' | sort
find . .bookie/retired -path ./.bookie -prune -o -type f -print0 | sort -z | xargs -0 sha256sum
cut -d' ' -f1-5 .bookie/ledgers .bookie/cursors
bookiefs read rotated --json | grep -oE '"(entry|time)":[^,}]*'
bookiefs info sealed | grep -oE '[0-9a-f]{64}'
