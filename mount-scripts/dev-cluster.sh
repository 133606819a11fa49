#!/usr/bin/env bash
# A BookKeeper cluster for trying things out: ZooKeeper and four bookies, all on 127.0.0.1.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=mount-scripts/prerequisites.sh
. "$here/prerequisites.sh"
# shellcheck source=mount-scripts/dev-cluster-secure.sh
. "$here/dev-cluster-secure.sh"

VERSION=4.18.2
dir=$(realpath -m "${BOOKIEFS_CLUSTER_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/bookiefs/dev-cluster}")
port=${BOOKIEFS_CLUSTER_PORT:-2181}
jars=${XDG_CACHE_HOME:-$HOME/.cache}/bookiefs/bookkeeper-$VERSION

usage() {
    cat >&2 <<END
usage: $0 up [--secure] [BOOKIES]  start it, with 4 bookies unless told, and print its address. With --secure
                                 it has TLS, passwords, ACLs and three ZooKeeper servers, and
                                 writer.toml and follower.toml have the settings for a mount
       $0 down                     stop it, and delete all that it stores
       $0 start|stop NODE...       a node is zookeeper (or zookeeper1...), bookie1..., or autorecovery
       $0 move BOOKIE              start it anew on another port, under the same id
       $0 certify NAME [DAYS [ROLE]]  make or renew a certificate in secrets/
       $0 shell ARGS...            BookKeeper's own shell, such as: shell listledgers
       $0 zk ARGS...               ZooKeeper's, such as: zk getAcl /ledgers
       $0 java ARGS...             java, with BookKeeper on the class path
       $0 fetch                    only download BookKeeper
BOOKIEFS_CLUSTER_DIR ($dir) holds its files.
BOOKIEFS_CLUSTER_PORT ($port) is ZooKeeper's, and bookie N listens N above it. No port is over 50 above it.
BOOKIEFS_CLUSTER_CONF holds more lines for each bookie's configuration, and
BOOKIEFS_CLUSTER_JAVA more flags for java.
BOOKIEFS_CLUSTER_USER (bookie) is whom shell, zk and java log in as.
END
    exit 2
}

fetch() {
    need java:default-jdk-headless
    [[ -d $jars ]] && return
    need mvn:maven
    echo "Downloading BookKeeper $VERSION from Maven Central to $jars" >&2
    mkdir -p "${jars%/*}"
    local work artifact group name version
    work=$(mktemp -d "$jars.XXXXXX")
    {
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>dev</groupId><artifactId>cluster</artifactId>'
        echo '<version>1</version><dependencies>'
        # ZooKeeper needs the last two, and Maven leaves them out.
        for artifact in org.apache.bookkeeper:bookkeeper-server:$VERSION \
            io.dropwizard.metrics:metrics-core:4.1.12.1 org.xerial.snappy:snappy-java:1.1.10.5; do
            IFS=: read -r group name version <<<"$artifact"
            echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$version</version></dependency>"
        done
        echo '</dependencies></project>'
    } >"$work/pom.xml"
    mvn --batch-mode --quiet --file "$work/pom.xml" -DoutputDirectory="$work" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies >&2
    mv -T "$work" "$jars" || rm -rf "$work"
}

jvm=(java -cp "$jars/*" -Xmx256m -XX:MaxDirectMemorySize=256m -XX:+UseSerialGC
    -Djava.net.preferIPv4Stack=true -Dio.netty.tryReflectionSetAccessible=true)
read -ra flags <<<"${BOOKIEFS_CLUSTER_JAVA:-}"
jvm+=("${flags[@]}")
for package in java.nio java.io java.util.zip jdk.internal.misc; do
    jvm+=(--add-opens "java.base/$package=ALL-UNNAMED")
done

is_secure() {
    [[ -d $dir/secrets ]]
}

zookeepers() {
    if is_secure; then echo zookeeper{1..3}; else echo zookeeper; fi
}

zookeeper_port() {
    local n=${1#zookeeper}
    echo $((port + 10 * (${n:-1} - 1)))
}

zookeeper_hosts() {
    local node hosts=() IFS=$' \n'
    for node in $(zookeepers); do
        hosts+=("127.0.0.1:$(zookeeper_port "$node")")
    done
    IFS=';'
    echo "${hosts[*]}"
}

address() {
    echo "zk://$(zookeeper_hosts)/ledgers"
}

# jvm_for USER sets the array `command`.
jvm_for() {
    command=("${jvm[@]}")
    if is_secure; then
        mapfile -t -O "${#command[@]}" command < <(secure_flags "$1")
    fi
}

configure_zookeeper() {
    cat <<END
dataDir=$dir/$1
admin.enableServer=false
4lw.commands.whitelist=mntr,srvr
tickTime=1000
maxSessionTimeout=60000
maxClientCnxns=0
preAllocSize=1024
END
    if is_secure; then
        mkdir "$dir/$1"
        echo "${1#zookeeper}" >"$dir/$1/myid"
        secure_zookeeper_settings "$1"
    else
        printf '%s\n' clientPortAddress=127.0.0.1 "clientPort=$port"
    fi
}

configure() {
    echo "$port" >"$dir/port"
    local node n
    for node in $(zookeepers); do
        configure_zookeeper "$node" >"$dir/$node.conf"
    done
    for ((n = 1; n <= $1; n++)); do
        cat >"$dir/bookie$n.conf" <<END
${BOOKIEFS_CLUSTER_CONF:-}
$(if is_secure; then secure_bookie_settings; fi)
metadataServiceUri=zk+hierarchical://$(zookeeper_hosts)/ledgers
bookiePort=$((port + n))
allowLoopback=true
advertisedAddress=127.0.0.1
listeningInterface=lo
journalDirectories=$dir/bookie$n/journal
ledgerDirectories=$dir/bookie$n/ledgers
ledgerStorageClass=org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage
dbStorage_writeCacheMaxSizeMb=32
dbStorage_readAheadCacheMaxSizeMb=16
dbStorage_rocksDB_blockCacheSize=8388608
journalMaxSizeMB=32
journalMaxBackups=0
journalPreAllocSizeMB=4
journalFlushWhenQueueEmpty=true
logSizeLimit=16777216
flushInterval=5000
gcWaitTime=10000
diskCheckInterval=1000
diskUsageThreshold=0.97
diskUsageWarnThreshold=0.96
diskUsageLwmThreshold=0.96
zkTimeout=6000
END
    done
}

is_running() {
    # The id may have gone to another process since, so the command line is checked too.
    [[ -f $dir/$1.pid ]] && grep -qsF -- "-Dnode=$dir/$1" "/proc/$(<"$dir/$1.pid")/cmdline"
}

start() {
    local node main command
    for node; do
        jvm_for bookie
        case $node in
        zookeeper) main=(org.apache.zookeeper.server.ZooKeeperServerMain "$dir/$node.conf") ;;
        zookeeper?)
            jvm_for zookeeper
            main=(org.apache.zookeeper.server.quorum.QuorumPeerMain "$dir/$node.conf")
            ;;
        autorecovery) main=(org.apache.bookkeeper.replication.AutoRecoveryMain -c "$dir/bookie1.conf") ;;
        *) main=(org.apache.bookkeeper.server.Main -c "$dir/$node.conf") ;;
        esac
        [[ -f ${main[-1]} ]] || usage
        is_running "$node" && continue
        : >"$dir/$node.log"
        (cd "$dir" && exec setsid "${command[@]}" "-Dnode=$dir/$node" "${main[@]}" >>"$node.log" 2>&1 </dev/null) &
        echo $! >"$dir/$node.pid"
    done
    for node; do
        [[ $node == autorecovery ]] || await "$node"
        if [[ $node == bookie? ]] && is_secure; then share_address "$node"; fi
    done
}

await() {
    # All listen on their ports a while before they serve.
    local ready='Started component' deadline=$((SECONDS + 120))
    [[ $1 == zookeeper ]] && ready='ContainerManager'
    [[ $1 == zookeeper? ]] && ready='Peer state changed: .* - broadcast'
    until grep -q "$ready" "$dir/$1.log"; do
        if ((SECONDS > deadline)) || [[ ! -d /proc/$(<"$dir/$1.pid") ]]; then
            echo "$1 did not start; the end of $dir/$1.log:" >&2
            tail -n 15 "$dir/$1.log" >&2
            exit 1
        fi
        sleep 0.1
    done
}

stop() {
    local node
    for node; do
        is_running "$node" && kill -KILL "$(<"$dir/$node.pid")"
        while is_running "$node"; do sleep 0.05; done
    done
}

# A pod that is rescheduled keeps its id and its disks, and gets another address. This one goes back and forth between two.
move() {
    [[ ${1:-} == bookie? && -f $dir/$1.conf ]] || usage
    local conf=$dir/$1.conf home=$((port + ${1#bookie}))
    local new_port=$home
    grep -qx "bookiePort=$home" "$conf" && new_port=$((home + 40))
    stop "$1"
    sed -i "/^bookieId=/d; s/^bookiePort=.*/bookiePort=$new_port\nbookieId=127.0.0.1:$home/" "$conf"
    start "$1"
}

run_java() {
    local command
    jvm_for "${BOOKIEFS_CLUSTER_USER:-bookie}"
    "${command[@]}" "$@"
}

shell() {
    run_java -XX:TieredStopAtLevel=1 org.apache.bookkeeper.bookie.BookieShell -conf "$dir/bookie1.conf" "$@"
}

# ZooKeeper's shell gives up if the first server that it tries is down, so it is told of one that runs.
zk() {
    local node
    for node in $(zookeepers); do
        if is_running "$node"; then break; fi
    done
    run_java -XX:TieredStopAtLevel=1 -Dlog4j2.level=OFF org.apache.zookeeper.ZooKeeperMain \
        -server "127.0.0.1:$(zookeeper_port "$node")" "$@"
}

initialize() {
    shell initnewcluster || return
    if is_secure; then set_acls; fi
}

up() {
    local wants_security=false nodes
    if [[ ${1:-} == --secure ]]; then
        wants_security=true
        shift
    fi
    fetch
    if [[ ! -f $dir/port ]]; then
        [[ ${1:-4} =~ ^[1-9]$ ]] || usage
        [[ -z $(ls -A "$dir" 2>/dev/null) ]] || { echo "$dir holds something else; name a new directory" >&2 && exit 1; }
        mkdir -p "$dir"
        if $wants_security; then make_secrets; fi
        configure "${1:-4}"
    elif $wants_security && ! is_secure; then
        echo "$dir holds a cluster that is not secured; run \`$0 down\` first" >&2
        exit 1
    fi
    read -ra nodes < <(zookeepers)
    start "${nodes[@]}"
    if [[ ! -f $dir/made ]]; then
        initialize >"$dir/init.log" 2>&1 || { echo "cannot make the cluster; see $dir/init.log" >&2 && exit 1; }
        touch "$dir/made"
    fi
    mapfile -t nodes < <(basename -s .conf "$dir"/bookie?.conf)
    start "${nodes[@]}"
    address
}

[[ -f $dir/port ]] && port=$(<"$dir/port")
case ${1:-} in
down)
    [[ -f $dir/port && -f $dir/bookie1.conf ]] || exit 0
    stop autorecovery bookie{1..9} zookeeper zookeeper{1..3}
    rm -rf "$dir"
    ;;
up | start | stop | move | certify | shell | zk) "$@" ;;
java) run_java "${@:2}" ;;
fetch) fetch ;;
*) usage ;;
esac
