#!/usr/bin/env bash
# Boots Debian 12 in qemu with no network, again and again, until guest/probe has seen all that it checks.
# Set BOOKIEFS_DEB to a package to skip the build.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=mount-scripts/prerequisites.sh
. mount-scripts/prerequisites.sh

if ((EUID)); then
    echo "The boot test needs root, to make the guest's files." >&2
    exit 1
fi
need qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap mkfs.ext4:e2fsprogs
deb=${BOOKIEFS_DEB:-$(mount-scripts/build-deb.sh | tail -n 1)}
work=$(realpath -m "${CARGO_TARGET_DIR:-target}/tmp/boot")
packages=systemd-sysv,udev,dbus,fuse3,linux-image-cloud-amd64,rsyslog,logrotate,sudo,acl,jq

# The system is kept for the next run, for as long as its packages are the same.
if [[ $(cat "$work/packages" 2>/dev/null) != "$packages" ]]; then
    rm -rf --one-file-system "$work"
    mkdir -p "$work"
    # A Debian 12 host's own sources lead to its mirror.
    sources=()
    if grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        mapfile -t sources < <(find /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources -size +0 2>/dev/null)
    fi
    mmdebstrap --variant=important --skip=check/signed-by --include="$packages" bookworm "$work/system" "${sources[@]}"
    echo "$packages" >"$work/packages"
fi

root=$work/root
rm -rf --one-file-system "$root" "$work/newer" "$work/disk.img"
cp -a "$work/system" "$root"
install -D -t "$root/probe" tests/boot/guest/{probe,ticker}
install -m 644 -t "$root/etc/systemd/system" tests/boot/guest/*.service
systemctl --root="$root" --quiet enable probe.service ticker.service
echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
cp "$deb" "$root/probe/bookiefs.deb"
dpkg-deb --raw-extract "$deb" "$work/newer"
sed -i '/^Version:/s/$/+newer/' "$work/newer/DEBIAN/control"
dpkg-deb -Zgzip --build "$work/newer" "$root/probe/newer.deb" >/dev/null
mkfs.ext4 -q -d "$root" "$work/disk.img" 3G

from_guest() { debugfs -R "cat /probe/$1" "$work/disk.img" 2>/dev/null; }

for boot in {1..4}; do
    echo "Boot $boot. Its console is $work/console-$boot."
    timeout 1200 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1024 -nic none -no-reboot -display none -monitor none \
        -serial "file:$work/console-$boot" -drive "file=$work/disk.img,format=raw,if=virtio" \
        -kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
        -append "root=/dev/vda ro console=ttyS0 panic=-1 bookiefs-probe=$boot"
    from_guest "report-$boot" | tee "$work/report"
    [[ $(tail -n 1 "$work/report") == "boot $boot has passed" ]]
    if grep -aE 'FAILED|ordering cycle' "$work/console-$boot"; then
        exit 1
    fi
done
echo "All boots have passed."
