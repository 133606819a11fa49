#!/usr/bin/env bash
# A BookKeeper cluster for trying things out: ZooKeeper and four bookies, all on 127.0.0.1.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=mount-scripts/prerequisites.sh
. "$here/prerequisites.sh"

VERSION=4.18.2
dir=$(realpath -m "${BOOKIEFS_CLUSTER_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/bookiefs/dev-cluster}")
port=${BOOKIEFS_CLUSTER_PORT:-2181}
jars=${XDG_CACHE_HOME:-$HOME/.cache}/bookiefs/bookkeeper-$VERSION

usage() {
    cat >&2 <<END
usage: $0 up [BOOKIES]         start it, with 4 bookies unless told, and print its address
       $0 down                 stop it, and delete all that it stores
       $0 start|stop NODE...   a node is zookeeper, bookie1, bookie2..., or autorecovery
       $0 shell ARGS...        BookKeeper's own shell, such as: shell listledgers
       $0 java ARGS...         java, with BookKeeper on the class path
       $0 fetch                only download BookKeeper
BOOKIEFS_CLUSTER_DIR ($dir) holds its files.
BOOKIEFS_CLUSTER_PORT ($port) is ZooKeeper's, and bookie N listens N above it.
BOOKIEFS_CLUSTER_CONF holds more lines for each bookie's configuration, and
BOOKIEFS_CLUSTER_JAVA more flags for java.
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

configure() {
    mkdir -p "$dir"
    echo "$port" >"$dir/port"
    cat >"$dir/zookeeper.conf" <<END
clientPortAddress=127.0.0.1
clientPort=$port
dataDir=$dir/zookeeper
admin.enableServer=false
tickTime=1000
maxSessionTimeout=60000
maxClientCnxns=0
preAllocSize=1024
END
    local n
    for ((n = 1; n <= $1; n++)); do
        cat >"$dir/bookie$n.conf" <<END
${BOOKIEFS_CLUSTER_CONF:-}
metadataServiceUri=zk+hierarchical://127.0.0.1:$port/ledgers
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
    local node main
    for node; do
        case $node in
        zookeeper) main=(org.apache.zookeeper.server.ZooKeeperServerMain "$dir/$node.conf") ;;
        autorecovery) main=(org.apache.bookkeeper.replication.AutoRecoveryMain -c "$dir/bookie1.conf") ;;
        *) main=(org.apache.bookkeeper.server.Main -c "$dir/$node.conf") ;;
        esac
        [[ -f ${main[-1]} ]] || usage
        is_running "$node" && continue
        : >"$dir/$node.log"
        (cd "$dir" && exec setsid "${jvm[@]}" "-Dnode=$dir/$node" "${main[@]}" >>"$node.log" 2>&1 </dev/null) &
        echo $! >"$dir/$node.pid"
    done
    for node; do
        [[ $node == autorecovery ]] || await "$node"
    done
}

await() {
    # Both listen on their ports a while before they serve.
    local ready='Started component' deadline=$((SECONDS + 120))
    [[ $1 == zookeeper ]] && ready='ContainerManager'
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

shell() {
    "${jvm[@]}" -XX:TieredStopAtLevel=1 org.apache.bookkeeper.bookie.BookieShell -conf "$dir/bookie1.conf" "$@"
}

[[ -f $dir/port ]] && port=$(<"$dir/port")
case ${1:-} in
up)
    fetch
    if [[ ! -f $dir/port ]]; then
        [[ ${2:-4} =~ ^[1-9]$ ]] || usage
        [[ -z $(ls -A "$dir" 2>/dev/null) ]] || { echo "$dir holds something else; name a new directory" >&2 && exit 1; }
        configure "${2:-4}"
    fi
    start zookeeper
    if [[ ! -f $dir/made ]]; then
        shell initnewcluster >"$dir/init.log" 2>&1 || { echo "cannot make the cluster; see $dir/init.log" >&2 && exit 1; }
        touch "$dir/made"
    fi
    mapfile -t bookies < <(basename -s .conf "$dir"/bookie?.conf)
    start "${bookies[@]}"
    echo "zk://127.0.0.1:$port/ledgers"
    ;;
down)
    [[ -f $dir/port && -f $dir/bookie1.conf ]] || exit 0
    stop autorecovery bookie{1..9} zookeeper
    rm -rf "$dir"
    ;;
start | stop | shell) "$@" ;;
java) "${jvm[@]}" "${@:2}" ;;
fetch) fetch ;;
*) usage ;;
esac
