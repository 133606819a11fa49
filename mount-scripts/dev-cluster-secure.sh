# shellcheck shell=bash disable=SC2154
# Sourced by dev-cluster.sh, for `up --secure`: certificates, passwords, three ZooKeeper servers, and ACLs.

# Bookies and AutoRecovery are one user of ZooKeeper, the hosts that write are another, and those that follow a third.
ACL=sasl:bookie:cdrwa,sasl:writer:cdrw,sasl:follower:r

make_authority() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 -subj '/CN=bookiefs dev cluster' \
        -keyout "$dir/secrets/ca.key" -out "$dir/secrets/ca.crt" 2>/dev/null
}

# certify NAME [DAYS [ROLE]]
# Makes or renews NAME.key and NAME.crt. A bookie admits only the role "bookiefs", which it reads from the OU.
certify() {
    local file=$dir/secrets/${1:?} days=${2:-365} role=${3:-bookiefs}
    openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj "/OU=0:$role/CN=$1" \
        -keyout "$file.key.new" 2>/dev/null |
        openssl x509 -req -days "$days" -CA "$dir/secrets/ca.crt" -CAkey "$dir/secrets/ca.key" \
            -extfile <(echo 'subjectAltName=IP:127.0.0.1,DNS:localhost') -out "$file.crt.new" 2>/dev/null
    # ZooKeeper wants both in one file.
    cat "$file.key.new" "$file.crt.new" >"$file.pem"
    mv "$file.key.new" "$file.key"
    mv "$file.crt.new" "$file.crt"
}

make_secrets() {
    need openssl:openssl
    local secrets=$dir/secrets user password all_users=''
    mkdir -m 700 "$secrets"
    make_authority
    certify zookeeper
    for user in bookie writer follower stranger; do
        certify "$user"
        password=$(openssl rand -hex 16)
        echo "$user:$password" >"$secrets/$user.login"
        all_users+=" user_$user=\"$password\""
        echo "Client { org.apache.zookeeper.server.auth.DigestLoginModule required" \
            "username=\"$user\" password=\"$password\"; };" >"$secrets/$user.jaas"
        cat >"$dir/$user.toml" <<END
cluster = "$(address)"
tls-ca = "$secrets/ca.crt"
tls-cert = "$secrets/$user.crt"
tls-key = "$secrets/$user.key"
zk-credentials = "$secrets/$user.login"
END
    done
    echo "Server { org.apache.zookeeper.server.auth.DigestLoginModule required$all_users; };" >"$secrets/zookeeper.jaas"
}

secure_zookeeper_settings() {
    local n
    cat <<END
secureClientPortAddress=127.0.0.1
secureClientPort=$(zookeeper_port "$1")
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider
initLimit=30
syncLimit=5
END
    for n in 1 2 3; do
        echo "server.$n=127.0.0.1:$((port + 30 + n)):$((port + 35 + n))"
    done
}

secure_bookie_settings() {
    cat <<END
zkEnableSecurity=true
# A JVM that has just started takes seconds over its first handshake.
zkTimeout=20000
tlsProvider=JDK
tlsProviderFactoryClass=org.apache.bookkeeper.tls.TLSContextFactory
tlsClientAuthentication=true
tlsKeyStoreType=PEM
tlsKeyStore=$dir/secrets/bookie.key
tlsCertificatePath=$dir/secrets/bookie.crt
tlsTrustStoreType=PEM
tlsTrustStore=$dir/secrets/ca.crt
bookieAuthProviderFactoryClass=org.apache.bookkeeper.tls.BookieAuthZFactory
authorizedRoles=bookiefs
END
}

# The flags for a JVM that is the server "zookeeper", or a client of that as this user.
secure_flags() {
    # In FIPS mode, which is the default, ZooKeeper has no DIGEST-MD5.
    printf '%s\n' -Dzookeeper.fips-mode=false "-Djava.security.auth.login.config=$dir/secrets/$1.jaas" \
        "-Dzookeeper.ssl.keyStore.location=$dir/secrets/$1.pem" \
        "-Dzookeeper.ssl.trustStore.location=$dir/secrets/ca.crt" -Dzookeeper.ssl.trustStore.type=PEM \
        -Dzookeeper.client.secure=true -Dzookeeper.clientCnxnSocket=org.apache.zookeeper.ClientCnxnSocketNetty
}

# BookKeeper has made its nodes for its own user alone.
set_acls() {
    zk <<END
create /ledgers/idgen "" $ACL
create /ledgers-bookiefs "" $ACL
setAcl -R /ledgers $ACL
setAcl -R /zookeeper $ACL
setAcl / $ACL
END
}

# The id of a bookie that has moved is not its address, so the hosts must be able to read its node.
share_address() {
    local id
    id=$(sed -n 's/^bookieId=//p' "$dir/$1.conf")
    [[ -z $id ]] || zk setAcl "/ledgers/available/$id" "$ACL" >>"$dir/init.log" 2>&1
}
