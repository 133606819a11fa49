# shellcheck shell=bash
# Sourced by each boot test, to build its guest and boot it.

# shellcheck source=mount-scripts/prerequisites.sh
. mount-scripts/prerequisites.sh

# make_root NAME PACKAGES
# Makes the guest's tree, with the probe of the test NAME. Sets `root` to that, and `work` to the directory around it.
make_root() {
    local name=$1 packages=systemd-sysv,udev,dbus,fuse3,linux-image-cloud-amd64,jq,$2 sources=()
    need qemu-system-x86_64:qemu-system-x86 mmdebstrap:mmdebstrap mkfs.ext4:e2fsprogs systemctl:systemd
    work=$(realpath -m "${CARGO_TARGET_DIR:-target}/tmp/boot/$name")
    root=$work/root

    # The system is kept for the next run, for as long as its packages are the same.
    if [[ $(cat "$work/packages" 2>/dev/null) != "$packages" ]]; then
        rm -rf --one-file-system "$work"
        mkdir -p "$work"
        # A Debian 12 host's own sources lead to its mirror.
        if grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
            mapfile -t sources < <(find /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources -size +0 2>/dev/null)
        fi
        mmdebstrap --variant=important --skip=check/signed-by --include="$packages" bookworm "$work/system" "${sources[@]}"
        echo "$packages" >"$work/packages"
    fi

    rm -rf --one-file-system "$root"
    cp -a "$work/system" "$root"
    echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
    echo guest >"$root/etc/hostname"
    echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
    install -D -t "$root/probe" "tests/boot/$name/probe" tests/boot/guest/report.sh
    cp "$BOOKIEFS_DEB" "$root/probe/bookiefs.deb"
    add_service tests/boot/guest/probe.service
}

add_service() {
    install -m 644 -t "$root/etc/systemd/system" "$1"
    systemctl --root="$root" --quiet enable "${1##*/}"
}

# boot_guest TIMES MEBIBYTES
# Makes a disk of the tree, and boots it so many times with so much memory. Fails unless the probe passes each time.
boot_guest() {
    local times=$1 memory=$2 boot
    rm -f "$work/disk.img"
    mkfs.ext4 -q -d "$root" "$work/disk.img" 3G
    for ((boot = 1; boot <= times; boot++)); do
        echo "Boot $boot. Its console is $work/console-$boot."
        timeout 3600 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m "$memory" -nic none -no-reboot -display none -monitor none \
            -serial "file:$work/console-$boot" -drive "file=$work/disk.img,format=raw,if=virtio" \
            -kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
            -append "root=/dev/vda ro console=ttyS0 panic=-1 bookiefs-probe=$boot"
        debugfs -R "cat /probe/report-$boot" "$work/disk.img" 2>/dev/null | tee "$work/report"
        [[ $(tail -n 1 "$work/report") == "boot $boot has passed" ]]
        if grep -aE 'FAILED|ordering cycle' "$work/console-$boot"; then
            return 1
        fi
    done
}
