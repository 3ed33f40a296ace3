#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# A cluster as its operator meets it, in a network namespace of its own.
[[ $* == --inside ]] || exec unshare --map-root-user --net "$0" --inside
export TMPDIR=/dev/shm PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=../adm/common.sh
. "$(dirname "$0")/../adm/common.sh"
ip link set lo up

# Nothing listens at this proxy, so any use of it fails.
export {http,https,all}_proxy=http://127.0.0.1:9
unset no_proxy NO_PROXY

# shellcheck disable=SC2046 # a word for each process
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; clean_up' EXIT

soon() {
	local deadline=$((SECONDS + 60))

	until "$@" &>/dev/null; do
		((SECONDS < deadline)) || fail "never true: $*; $(tail ./*.log)"
		sleep 0.05
	done
}

shows() {
	adm cluster status --json | jq -e "$1"
}

is_wiped() {
	! grep -r MARK "$1"
}

try() {
	rm -f started
	"$PMKVADM" cluster try here --json --plugin passthru >started 2>try.log &
	trial=$!
	soon test -s started
	PMKV_URI=$(jq -r .uri started)
}

stop() {
	kill "$@"
	for pid; do
		wait "$pid" || fail "exit status $?: $(tail ./*.log)"
	done
}

use_keys() {
	adm put p '{t}a' one
	noise 200000 | adm put p '{t}b'
	adm swap p '{t}a' '{t}b'
	adm get p '{t}a' | cmp - <(noise 200000)
	refused 1 'the key exists' put p '{t}a' x --excl
	adm erase p '{t}a'
	refused 3 'no such key' get p '{t}a'
	refused 3 'no pool is named' get absent k
	adm put p marked "$(printf 'MARK%0100d' 0)"
	expect 0 adm find p
	prints 'marked\n{t}b\n'
	expect 0 adm invoke p '{t}b' echo
	prints echo
	expect 0 adm pool grow p --size 16M --json
	holds '.count == 2 and .replicas == 3 and .minimum == 2 and .size == 16777216'
	expect 0 adm pool list --json
	holds '. == [{name: "p", size: 16777216}]'
}

# The damage is on one node, whose copy no one is shown.
damage_and_mend() {
	local file

	file=$(grep -rl MARK here/a)
	flip "$file" "$(grep -abo MARK "$file" | head -n 1 | cut -d: -f1)"
	expect 1 adm cluster verify --json
	says 'node a'
	holds '.[0].differing == 1'
	expect 0 adm get p marked
	prints "$(printf 'MARK%0100d' 0)"

	jq '.cluster.name = "d" | .shards = [{data: "d", listen: ["shm:d.sock"]}]' here/a.json >d.json
	"$PMKVD" --config d.json 2>d.log &
	soon shows '.nodes[3].alive'
	adm cluster add d
	adm cluster drain a
	expect 0 adm cluster status p --json
	holds 'all(.partitions[]; .settled and (.members | sort) == ["b/0", "c/0", "d/0"])'
	expect 0 adm cluster verify p --json
	holds '.[0] | .differing == 0 and .degraded == 0 and .count == 2'
	soon is_wiped here/a
	adm cluster add a
	adm cluster drain d
	stop $!
}

case_trial() {
	refused 2 'needs a cluster' cluster status
	refused 2 'only in a cluster' pool create p --size 8M --replicas 2
	refused 2 'cannot name a group' -u 'etcd://127.0.0.1/a b' cluster status
	refused 1 'cannot reach etcd' -u etcd://127.0.0.1 cluster status
	try
	refused 1 'runs in here already' cluster try here
	refused 2 'cannot work on a whole cluster' dump p
	refused 1 'at most 3 replicas' pool create p --size 8M --replicas 4
	adm pool create p --size 8M --partitions 4
	refused 1 'needs 3 nodes' cluster drain a
	refused 1 'no node named' cluster add z
	use_keys
	adm cluster broadcast hello
	expect 0 adm cluster status
	grep -qE '^ +16 MiB +3 +4 +4 +0 +0  p$' "$work/out" || fail "$(<"$work/out")"

	jq '.shards = [{data: "twin", listen: ["shm:twin.sock"]}]' here/a.json >twin.json
	"$PMKVD" --config twin.json 2>twin.log &
	soon grep 'is alive at other addresses' twin.log
	stop $!
	damage_and_mend

	stop "$trial"
	try
	expect 0 adm get p '{t}b'
	prints one
	adm pool delete p
	stop "$trial"
	PMKV_URI=file:$work/store
}

case_configuration() {
	while IFS='|' read -r keys listen message; do
		expect 1 "$PMKVD" --insecure --config \
			"{\"cluster\": {$keys}, \"shards\": [{\"data\": \"d\", \"listen\": [\"$listen\"]}]}"
		says "$message"
	done <<'TABLE'
"group":"g"|tcp://0.0.0.0|give the one for clients as addr
"group":"g","name":"a/b"|shm:s|cannot name a node
"group":"g h"|shm:s|cannot name a group
"group":"g","etcd":"http://127.0.0.1"|shm:s|names no cluster
"group":"g","etcd_ca_path":"ca"|shm:s|etcd:// has no TLS
"group":"g","etcd_user":"u"|shm:s|go together
TABLE
}

# certificate NAME [OPTION]...
certificate() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout "$1.key" \
		-out "$1.pem" -subj "/O=$1" "${@:2}" 2>/dev/null
}

secure_etcd() {
	local url=https://127.0.0.1:2379 peer=http://127.0.0.1:2380 signed=(-CA ca.pem -CAkey ca.key)
	local ctl=(env -u https_proxy etcdctl --endpoints "$url" --cacert ca.pem --cert client.pem --key client.key)

	certificate ca
	certificate stranger
	certificate server "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
	certificate client "${signed[@]}"
	etcd --data-dir etcd --listen-client-urls $url --advertise-client-urls $url --bcrypt-cost 4 \
		--listen-peer-urls $peer --initial-advertise-peer-urls $peer --initial-cluster default=$peer \
		--heartbeat-interval 20 --election-timeout 100 --cert-file server.pem \
		--key-file server.key --trusted-ca-file ca.pem --client-cert-auth 2>etcd.log &
	etcd=$!
	soon "${ctl[@]}" user add root:root
	{
		"${ctl[@]}" user add 'pmkv:a "b"'
		"${ctl[@]}" role add pmkv
		"${ctl[@]}" role grant-permission pmkv --prefix readwrite /pmkv/g/
		"${ctl[@]}" user grant-role pmkv pmkv
		"${ctl[@]}" auth enable
	} &>/dev/null
	printf '\xef\xbb\xbfa "b"\r\n' >password
}

case_security() {
	local name nodes=() port=7000

	umask 077
	secure_etcd
	for name in node writer reader; do
		jq -n --arg secret "$(openssl rand -hex 32)" "{principal: \"$name\", \$secret}" >$name.json
	done
	jq -s '{node: ["read", "write", "invoke", "administer", "create"], writer: ["read", "write"],
		reader: ["read"]} as $rights | {principals: map({(.principal):
		{secret, quota_mib: 64, pools: {"p#*": $rights[.principal]}}}) | add}' {node,writer,reader}.json >access.json
	for name in a b; do
		port=$((port + 1))
		"$PMKVD" --access access.json --config '{"cluster": {"group": "g", "name": "'$name'",
			"etcd": "etcds://127.0.0.1:9,127.0.0.1", "etcd_ca_path": "ca.pem",
			"etcd_cert_path": "client.pem", "etcd_key_path": "client.key", "etcd_user": "pmkv",
			"etcd_password_path": "password", "credentials_path": "node.json"},
			"shards": [{"data": "'$name'", "listen": ["tcp://127.0.0.1:'$port'"]}]}' 2>$name.log &
		nodes+=($!)
	done

	local -x PMKV_URI=etcds://127.0.0.1/g PMKV_ETCD_CA_PATH=ca.pem PMKV_ETCD_CERT_PATH=client.pem \
		PMKV_ETCD_KEY_PATH=client.key PMKV_ETCD_USER=pmkv PMKV_ETCD_PASSWORD_PATH=password
	soon shows '[.nodes[].alive] == [true, true]'
	PMKV_ETCD_CA_PATH=stranger.pem refused 1 'certificate' cluster status
	PMKV_ETCD_CERT_PATH='' PMKV_ETCD_KEY_PATH='' refused 1 'cannot reach etcd' cluster status
	PMKV_ETCD_PASSWORD_PATH=node.json refused 1 'user and password' cluster status
	PMKV_ETCD_USER='' PMKV_ETCD_PASSWORD_PATH='' refused 1 'user and password' cluster status
	refused 1 'permission denied' -u etcds://127.0.0.1/other cluster status

	adm cluster add a
	PMKV_CREDENTIALS=writer.json refused 1 create pool create p --size 4M --partitions 2
	PMKV_CREDENTIALS=node.json adm pool create p --size 4M --partitions 2
	PMKV_CREDENTIALS=writer.json adm put p k secret
	PMKV_CREDENTIALS=reader.json refused 1 write put p k other
	refused 1 credentials get p k
	adm cluster add b
	adm cluster drain a
	PMKV_CREDENTIALS=reader.json expect 0 adm get p k
	prints secret
	stop "${nodes[@]}"
	kill -KILL "$etcd"
	wait "$etcd" 2>/dev/null || true
}

run_cases
