#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Metrics, top, the log's levels and systemd's notices.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

awkward=('q"uo\te' '} 1 # {a="b",' $'back\\' 'é 日本 %s' "$(printf '%255s' '' | tr ' ' '"')")

# An address of this run's own, so that no other program has the port.
address=127.$((SRANDOM % 200 + 1)).$((SRANDOM % 256)).$((SRANDOM % 254 + 1)):19911

fetch() {
	curl --silent --noproxy '*' --max-time 60 "${@:2}" "http://$address$1"
}

# is SERIES NUMBER, in the last output
is() {
	grep -qxF -- "$1 $2" "$work/out" || fail "no '$1 $2' among: $(grep -F -- "$1" "$work/out")"
}

sample() {
	grep -F -- "$1 " "$work/out" | grep -v '^#' | awk '{ print $NF }'
}

lint() {
	promtool check metrics <"$work/out" || fail 'promtool refuses the metrics'
}

case_awkward_names() {
	serve shm --metrics "$address"
	for name in "${awkward[@]}"; do
		adm pool create "$name" --size 1M
		adm put "$name" k v
	done
	expect 0 adm metrics
	lint
	is 'pmkv_pool_keys{pool="q\"uo\\te"}' 1
	is 'pmkv_pool_keys{pool="back\\"}' 1
	expect 0 fetch /metrics --fail
	lint
	is 'pmkv_requests_total{shard="0",op="put"}' 5
	is 'pmkv_pool_size_bytes{shard="0",pool="é 日本 %s"}' 1048576
	expect 0 adm top 0.01 1 --json
	same "$(jq -r '.pools[].name' "$work/out")" "$(printf '%s\n' "${awkward[@]}" | sort)"

	same "$(fetch /other -o /dev/null -w '%{http_code}')" 404
	same "$(fetch /metrics -d x -o /dev/null -w '%{http_code}')" 405
	stop_serving
}

# allow POOLS [POOLS]: the rights of the principal ann, and those of HTTP's clients
allow() {
	local http=${2:+, \"anonymous-metrics\": { \"pools\": $2 \}}

	(umask 077 && echo "{ \"principals\": { \"ann\": { $secret, \"pools\": $1 } $http } }" >new)
	mv new access.json
}

as_ann() {
	PMKV_CREDENTIALS=ann.json "$@"
}

scraped() {
	fetch /metrics --fail >"$work/out" && grep -qF -- "$1" "$work/out"
}

case_rights() {
	local secret

	secret="\"secret\": \"$(openssl rand -hex 32)\""
	(umask 077 && echo "{ \"principal\": \"ann\", $secret }" >ann.json)
	allow '{ "shown": ["read", "administer"] }'
	serve shm --access access.json --metrics "$address"
	adm pool create shown --size 1M
	adm pool create hidden --size 1M
	as_ann refused 1 'read or administer on "*"' metrics
	as_ann refused 1 'read or administer on "*"' top 0.01 1
	scraped pmkv_requests_total || fail 'no series of the shard'
	same "$(grep -c 'pool=' "$work/out")" 0

	allow '{ "*": ["administer"] }' '{ "sh*": ["read"] }'
	await scraped 'pool="shown"'
	same "$(grep -c hidden "$work/out")" 0
	lint
	as_ann expect 0 adm metrics
	is 'pmkv_pool_keys{pool="hidden"}' 0
	stop_serving
	expect 1 timeout 60 unshare --map-root-user --net "$PMKVD" --data store --listen shm:socket \
		--access access.json --metrics 0.0.0.0:9911
	says 'beyond loopback'
}

case_numbers() {
	local label="{pool=\"$pool\"}" puts='pmkv_request_duration_seconds_count{op="put"}'

	serve tcp --plugin passthru
	adm pool create "$pool" --size 4M
	for key in {1..8}; do
		noise 400000 | adm put "$pool" "$key"
	done
	for key in 1 3 5 7; do
		adm erase "$pool" "$key"
	done
	adm invoke "$pool" '' hello >/dev/null
	expect 0 adm metrics
	is 'pmkv_requests_total{op="put"}' 8
	is 'pmkv_requests_total{op="erase"}' 4
	is 'pmkv_requests_total{op="invoke"}' 1
	is pmkv_received_bytes_total 3200000
	is "pmkv_pool_keys$label" 4
	is "pmkv_pool_plugin_restarts_total$label" 0
	is "pmkv_pool_used_bytes$label" "$(adm pool info "$pool" --json | jq .used)"
	[[ $(sample "pmkv_pool_fragmentation_ratio$label") == 0.[56]* ]] || fail 'the holes do not show'
	if [[ $(adm pool info "$pool" --json | jq -r .medium) == file ]]; then
		(($(sample "pmkv_pool_journal_written_bytes_total$label") > 3200000)) || fail 'no journal'
		(($(sample "pmkv_pool_journal_syncs_total$label") >= 12)) || fail 'too few syncs'
		(($(sample "pmkv_pool_journal_checkpoints_total$label") > 0)) || fail 'no checkpoint'
	fi

	# One message in 32 is timed.
	for _ in {1..200}; do
		adm put "$pool" k v
		expect 0 adm metrics
		[[ $(sample "$puts") == 0 ]] || break
	done
	is "$puts" "$(sample 'pmkv_request_duration_seconds_bucket{op="put",le="+Inf"}')"
	[[ $(sample 'pmkv_request_duration_seconds_sum{op="put"}') != 0 ]] || fail 'no put was timed'
	lint
	expect 0 adm top 0.01 2
	same "$(grep -c "  $pool\$" "$work/out")" 2
	expect 0 adm top 0.01 1 --json
	holds '.pools[0] | keys_unsorted == ["name", "per_s", "keys", "used", "size", "fragmentation",
		"journal_syncs_per_s", "plugin_restarts"]'
	stop_serving
}

case_plugins_that_cannot_start() {
	serve shm --plugin versioning --param versioning.keep=0
	new_pool
	expect 1 adm invoke "$pool" '' x
	expect 0 adm metrics
	is "pmkv_pool_plugin_restarts_total{pool=\"$pool\"}" 1
	stop_serving
}

case_refusals() {
	local start=("$PMKVD" --data store --listen shm:socket)

	refused 1 'watches a daemon' top
	refused 2 'seconds between' top 0
	refused 2 'seconds between' top 1 none
	for wrong in 9911 localhost localhost:0 :9911; do
		expect 2 "${start[@]}" --metrics "$wrong"
		says 'expected HOST:PORT'
	done
	expect 2 "${start[@]}" --log-level loud
	says warning
	# In a network of its own, so that nothing is exposed if the refusal fails.
	expect 1 timeout 60 unshare --map-root-user --net "${start[@]}" --metrics 0.0.0.0:9911
	says 'beyond loopback'
	serve shm --metrics "$address"
	expect 1 timeout 60 "${start[@]}" --metrics "$address"
	says 'in use'
	stop_serving
}

case_log_levels() {
	serve shm --log-level warning
	new_pool
	stop_serving
	same "$(<"$work/daemon.log")" ''
	serve shm --log-level debug
	adm pool info "$pool" >/dev/null
	stop_serving
	grep -qF "pmkvd: debug: shards[0]: pool \"$pool\" is loaded" "$work/daemon.log" || fail 'no detail'
}

# await COMMAND...
await() {
	for _ in {1..3000}; do
		"$@" && return
		sleep 0.02
	done
	fail "in vain: $*"
}

case_systemd() {
	local listener

	socat -u -T 120 UNIX-RECV:notify - >notices &
	listener=$!
	await test -S notify
	NOTIFY_SOCKET=$PWD/notify JOURNAL_STREAM=$(stat -c %d:%i "$work/daemon.log") serve shm
	await grep -q READY=1 notices
	stop_serving
	await grep -q STOPPING=1 notices
	kill "$listener"
	grep -qx '<6>ready' "$work/daemon.log" || fail 'the log has no priorities'
}

: >"$work/daemon.log"
run_cases
