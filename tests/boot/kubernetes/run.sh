#!/usr/bin/env bash
# A Kubernetes node with a kubelet and containerd, and no API server. ../run.sh starts this.
# Set KUBELET to a kubelet for x86-64 to use that, and not conda-forge's.
set -euo pipefail
# shellcheck source=tests/boot/qemu.sh
. tests/boot/qemu.sh
here=tests/boot/kubernetes

if [[ -z ${KUBELET:-} ]]; then
    prefix=$(realpath -m "${CARGO_TARGET_DIR:-target}/tmp/boot/kubelet")
    KUBELET=$prefix/bin/kubelet
    if [[ ! -x $KUBELET ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "This test gets its kubelet from conda-forge. Please install micromamba, or set KUBELET to a kubelet" \
                "of version 1.34, then run this again." >&2
            exit 1
        fi
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge kubernetes-node=1.34
    fi
fi

make_root kubernetes containerd,runc,busybox-static,curl,iptables,sudo,inotify-tools
install "$KUBELET" "$root/usr/bin/kubelet"
install -D -m 644 "$here/kubelet.yaml" "$root/etc/kubernetes/kubelet.yaml"
install -D -m 644 "$here/containerd.toml" "$root/etc/containerd/config.toml"
install -m 644 -t "$root/probe" "$here"/{quiet,flood}.yaml
install -t "$root/probe" "$here/load-image"
mkdir -p "$root"/etc/kubernetes/{manifests,kubelet.conf.d}
add_service "$here/kubelet.service"

# The containers ignore SIGTERM, and would hold up each shutdown.
printf '[Manager]\nDefaultTimeoutStopSec=10\n' >"$root/etc/systemd/system.conf"

# commands_under HEADING
# The probe runs the commands that the manual's page gives.
commands_under() {
    awk -v heading="$1" '$0 == heading { is_below = 1 } is_below && /^    / { print; found = 1; next } found { exit }' docs/kubernetes.md
}
commands_under '# A Kubernetes node' >"$root/probe/set-up"
commands_under '## Going back' >"$root/probe/go-back"

# The store gets a disk that is smaller than the flood.
mkfs.ext4 -q "$root/store.img" 64M >/dev/null
echo '/store.img /var/lib/bookiefs ext4 loop 0 0' >>"$root/etc/fstab"

boot_guest 2 1536
