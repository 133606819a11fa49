#!/usr/bin/env bash
# Draws search.svg, the README's picture, from a real run of the bookiefs on PATH. It takes about 20 seconds.
set -euo pipefail
picture=$(realpath "$(dirname "$0")")/search.svg
scratch=$(mktemp -d)
bookiefs mount "$scratch/store" "$scratch/logs" -o capacity=64MiB >/dev/null
trap 'cd /; bookiefs unmount "$scratch/logs" && rm -r "$scratch"' EXIT
cd "$scratch/logs"

# A shop whose database locks up for some seconds, and whose access log is rotated meanwhile.
write_logs() {
    local tick id
    mkdir nginx shop postgresql
    RANDOM=1
    for tick in {1..300}; do
        printf -v id '%04x%04x%04x' $RANDOM $RANDOM $RANDOM
        echo "POST /checkout started, request $id" >>shop/app.log
        if ((RANDOM % 70 > (tick - 190) * (tick - 190) / 30 + 8 || tick == 190)); then
            sleep 0.01
            echo "ERROR: lock timeout on orders /* $id */" >>postgresql/main.log
            sleep 0.01
            echo "error: checkout failed, request $id" >>shop/app.log
            sleep 0.01
            echo "203.0.113.$((RANDOM % 200)) \"POST /checkout\" 502 $id" >>nginx/access.log
            ((tick != 190)) || failed_id=$id
        else
            echo "203.0.113.$((RANDOM % 200)) \"POST /checkout\" 200 $id" >>nginx/access.log
            sleep 0.03
        fi
        ((tick != 250)) || mv nginx/access.log nginx/access.log.1
    done
}

show() {
    printf '\e[1m$ %s\e[0m\n' "$1"
    eval "$1 --color=always"
    echo
}

# Turns lines with a terminal's colours into SVG.
draw() {
    local lines row=0 line
    mapfile -t lines < <(sed -E 's/&/\&amp;/g; s/</\&lt;/g; s/\x1b\[0m/<\/tspan>/g; s/\x1b\[(1;)?([0-9]+)m/<tspan class="c\2">/g')
    echo "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='$((18 * ${#lines[@]} + 10))' font-family='monospace' font-size='13'>"
    echo '<style>text{fill:#ccc;white-space:pre}.c1{fill:#fff;font-weight:bold}.c2{fill:#888}.c31{fill:#f66;font-weight:bold}'
    echo '.c32{fill:#7c7}.c33{fill:#dc6}.c34{fill:#7af}.c35{fill:#d8d}.c36{fill:#6cc}</style>'
    echo "<rect width='100%' height='100%' rx='6' fill='#1c1e22'/>"
    for line in "${lines[@]}"; do
        row=$((row + 1))
        echo "<text x='12' y='$((18 * row + 6))' xml:space='preserve'>$line</text>"
    done
    echo '</svg>'
}

write_logs
{
    show "bookiefs grep -i error --since '5m ago' --histogram"
    show "bookiefs grep -w $failed_id"
    show "bookiefs read nginx shop -n 3"
} | draw >"$picture"
