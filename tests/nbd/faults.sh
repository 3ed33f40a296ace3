#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Processes that die or pause, and pools that fill.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

kill_daemon() {
	kill -KILL "$daemon"
	wait "$daemon" 2>/dev/null || true
	daemon=''
}

start_daemon() {
	serve shm --plugin cdp --plugin dedup
}

has_data() {
	(($(info data) > $1))
}

written() {
	adm volume chart "$pool" v --json | jq 'map(.written) | add'
}

outlives() {
	local writer

	attach a size=8M "$@"
	does a 'write -P 1 1 1M' flush
	kill_daemon
	io a 'write -P 2 2M 1M' 2>/dev/null &
	writer=$!
	eventually grep -q 'was lost' "$work/a.nbdkit"
	start_daemon
	wait $writer
	does a 'read -P 1 1 1M' 'read -P 2 2M 1M' 'write -P 3 4M 1'
	crash a
	attach a
	does a 'read -P 1 1 1M' 'read -P 2 2M 1M' 'read -P 3 4M 1'
	detach a
}

killed_in_mid_write() {
	local writer

	attach a size=8M "$@"
	does a 'write -P 1 1 1M' flush
	nbdcopy --request-size=4096 --destination-is-zero noise "$(nbd a)" 2>/dev/null &
	writer=$!
	eventually has_data $((1024 * 1024 + 4096))
	crash a
	kill_daemon
	wait $writer || true
	start_daemon
	attach a
	does a 'read -P 1 1 1M'
	# With history, a block that no record names would be a leak.
	[[ $1 != history=* ]] || same "$(info kept)" "$(written)"
	does a 'discard 0 8M'
	[[ $1 == history=* ]] || same "$(info kept)" 0
	detach a
}

case_both_are_killed() {
	truncate -s 2M noise
	noise 6291456 >>./noise
	each_kind killed_in_mid_write
}

case_daemon_restarts() {
	each_kind outlives
}

case_daemon_stays_away() {
	new_pool
	attach a size=1M reconnect=0
	does a 'write -P 1 0 4k'
	kill_daemon
	expect 1 io a 'write -P 2 4k 4k'
	says 'Input/output error'
	start_daemon
	does a 'read -P 1 0 4k' 'read -P 0 4k 4k'
	detach a
}

is_stopped() {
	[[ $(ps -o state= -p "$1") == T ]]
}

# All the kinds wait out their leases together.
case_one_writer() {
	local i takers=()

	new_pool_of 32M
	for i in "${!kinds[@]}"; do
		# shellcheck disable=SC2086 # one parameter or two
		attach "old$i" volume="$i" size=1M ${kinds[i]}
		does "old$i" 'write -P 1 0 8k'
	done
	declines "in use by process ${servers[old0]} of this host" volume=0
	refused 1 'in use' volume delete "$pool" 1
	expect 0 adm volume list "$pool" --json
	holds 'all(.state == "served")'

	for i in "${!kinds[@]}"; do
		kill -STOP "${servers[old$i]}"
		eventually is_stopped "${servers[old$i]}"
		# shellcheck disable=SC2016 # nbdkit sets $uri
		"${nbdkit[@]}" -U - --run 'LD_PRELOAD= qemu-io -f raw -c "write -P 2 0 4k" "$uri"' "$PLUGIN" \
			uri="$PMKV_URI" pool="$pool" volume="$i" >/dev/null &
		takers+=($!)
	done
	for i in "${!kinds[@]}"; do
		wait "${takers[i]}"
		kill -CONT "${servers[old$i]}"
		expect 1 io "old$i" 'write -P 3 0 8k'
		expect 1 io "old$i" 'read 0 4k'
		grep -q 'taken over' "$work/old$i.nbdkit" || fail "the old writer does not say why"
		detach "old$i"
		attach a volume="$i"
		does a 'read -P 2 0 4k' 'read -P 1 4k 4k'
		detach a
	done
}

fill_up() {
	expect 1 io a 'write -s noise 1M 6M'
	says 'No space left on device'
	# Then each gap that is left.
	expect 1 nbdcopy --request-size=4096 --requests=1 --connections=1 --destination-is-zero \
		gaps "$(nbd a)"
	says 'No space left on device'
}

fills_and_empties() {
	local before

	attach a size=16M "$@"
	does a 'write -P 1 0 1M'
	before=$(now)
	fill_up
	grep -q 'pmkvadm pool grow' "$work/a.nbdkit" || fail "no cure is given"
	does a 'read -P 1 0 1M' 'discard 512 16776704'
	if [[ $1 == history=* ]]; then
		shows ones a "at=$before"
		detach a
		expect 0 adm volume restore "$pool" v "$before"
		attach a
		shows ones a
		detach a
		adm volume keep "$pool" v 1s
		attach a
	fi
	eventually io a 'write -s noise 8M 1M' 2>/dev/null
	fill_up
	detach a
	adm volume delete "$pool" v
	eventually is_empty
}

case_full_pool() {
	noise 16777216 >all
	head -c 6M all >noise
	truncate -s 12M gaps
	tail -c 4M all >>gaps
	head -c 1M /dev/zero | tr '\0' '\1' >ones
	POOL_SIZE=6M each_kind fills_and_empties
}

# As an attack would: it fills the pool, and then trims until that fails too.
case_restore_after_a_mass_deletion() {
	local good i trims=()

	noise 8388608 >./noise
	new_pool_of 8M
	attach a size=8M history=1h
	does a 'write -P 1 0 1M'
	good=$(now)
	expect 1 nbdcopy --request-size=4096 noise "$(nbd a)"
	for ((i = 0; i < 2048; i++)); do
		trims+=("discard $((i * 4096)) 4k")
	done
	expect 1 io a "${trims[@]}"
	detach a
	expect 0 adm volume restore "$pool" v "$good"
	attach a
	does a 'read -P 1 0 1M' 'read -P 0 1M 7M'
	detach a
}

case_growth_cures_a_full_pool() {
	noise 6291456 >./noise
	new_pool_of 4M
	attach a size=6M history=1h
	expect 1 nbdcopy noise "$(nbd a)"
	adm pool grow "$pool" --size 16M
	nbdcopy noise "$(nbd a)"
	shows noise a
	detach a
}

start_daemon
run_cases
