#!/usr/bin/env bash
# Prints all that the mount `m` shows of what make.sh stored, in terms that later versions must keep.
set -euo pipefail
export LC_ALL=C
cd m
find . .bookie/retired -path ./.bookie -prune -o -printf '%p %y %i %m %U:%G %n %s %T@ %l\n' | sort
find . .bookie/retired -path ./.bookie -prune -o -type f -print0 | sort -z | xargs -0 sha256sum
# A read-only mount cannot collect a file that was deleted and still open at the crash.
grep -hv '(unlinked:' .bookie/ledgers .bookie/cursors | cut -d' ' -f1-5
bookiefs read rotated --json | grep -oE '"(entry|time)":[^,}]*'
bookiefs info sealed | grep -oE '[0-9a-f]{64}'

# The rest is for the features, which came with format 2, as did receipts.
[[ -e ../receipt ]] || exit 0
for dir in features-*; do
    stat -c '%n %W %X %t:%T' "$dir"/moved "$dir"/special-*
    getfattr -d -m - -e hex "$dir"/moved "$dir"/limited
    bookiefs read "$dir"/stepped --json | jq -c '[.entry, .time]'
    bookiefs read "$dir"/log --by-name
    bookiefs read "$dir"/rolling --by-name
    bookiefs read "$dir"/rolling --by-name --cursor shipper --no-ack
    bookiefs history "$dir" --json | jq -c '[.time, .event, .path, .to, .ledger, .sha256, .program]'
done
# A crash loses the newest refusals.
bookiefs info features-checkpointed/limited/full --json | jq -c '[.refused_writes, .refused_bytes, .first_refusal]'
bookiefs verify . --receipt ../receipt --json | jq -c 'select(.ledger) | [.verdict, .path]'
