#!/usr/bin/env bash
# A host that adopts /var/log, is upgraded, and gives it back. ../run.sh starts this.
set -euo pipefail
# shellcheck source=tests/boot/qemu.sh
. tests/boot/qemu.sh

make_root adoption rsyslog,logrotate,sudo,acl
install -t "$root/probe" tests/boot/adoption/ticker
add_service tests/boot/adoption/ticker.service

rm -rf "$work/newer"
dpkg-deb --raw-extract "$BOOKIEFS_DEB" "$work/newer"
sed -i '/^Version:/s/$/+newer/' "$work/newer/DEBIAN/control"
dpkg-deb -Zgzip --build "$work/newer" "$root/probe/newer.deb" >/dev/null

boot_guest 4 1024
