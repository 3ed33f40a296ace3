#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# pmkv-bench as a user runs it: its reports' structure, its refusals and its cleaning up.
# Nothing here depends on how fast anything is.
#
#   cli.sh PMKV-BENCH PMKVD
set -euo pipefail

bench=$(realpath "$1")
pmkvd=$(realpath "$2")
PATH=$(dirname "$pmkvd"):$PATH
unset PMKV_URI

work=$(mktemp -d /dev/shm/pmkv-test.XXXXXX)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$work"' EXIT
cd "$work"
mkdir scratch

die() {
	echo "FAILED: $*" >&2
	exit 1
}

# holds FILTER checks the last report.
holds() {
	jq -e "$1" out >/dev/null || die "$1 is false of $(cat out)"
}

# refuses STATUS WORDS ARGUMENT...
refuses() {
	local status=0

	"$bench" "${@:3}" >out 2>err || status=$?
	((status == $1)) || die "${*:3}: status $status, not $1: $(cat err)"
	grep -qF -- "$2" err || die "${*:3}: no '$2' in: $(cat err)"
	[[ ! -s out ]] || die "${*:3}: figures after a failure"
}

await() {
	for _ in {1..1000}; do
		"$@" >/dev/null && return
		sleep 0.02
	done
	die "never true: $*"
}

has_pool() {
	[[ $(find "$1" -type f -size +1M 2>/dev/null) ]]
}

# ends_with STATUS PID
ends_with() {
	local status=0

	wait "$2" || status=$?
	((status == $1)) || die "status $status, not $1: $(cat err)"
	[[ ! -s out ]] || die "figures from a run that was cut short"
}

nothing_is_left() {
	[[ -z $(ls -A scratch) ]] || die "files were left: $(ls -R scratch)"
	! pgrep -af -- "$work/scratch/" || die "a process was left"
}

test_usage() {
	"$bench" --help | grep -q compare
	refuses 2 'run or compare'
	refuses 2 "unknown command 'walk'" walk
	refuses 2 'give -u URI' run
	refuses 2 '--keys takes a whole number' run -u file:never --keys 1M
	refuses 2 '--depth takes a whole number from 1 to 1024' run -u file:never --depth 0
	refuses 2 '--value-size takes' run -u file:never --value-size -1
	refuses 2 'raise --key-size' run -u file:never --key-size 1 --keys 257
	refuses 2 '--rounds is for compare' run -u file:never --rounds 3
	refuses 2 'starts its own daemon' compare -u file:never
	refuses 2 'at most 65536' compare --value-size 65537
	refuses 1 'core 1023' run -u file:never --core 1023
	refuses 1 absent run -u shm:absent
	refuses 1 'give its folder to --valkey' compare --valkey scratch
	[[ ! -e never ]] || die "a refused run made a store"
}

# measures URI KEYS KEY-SIZE VALUE-SIZE DEPTH
measures() {
	"$bench" run -u "$1" --keys "$2" --key-size "$3" --value-size "$4" --depth "$5" --json >out
	holds "[.keys, .key_size, .value_size, .depth] == [$2, $3, $4, $5]"
	holds '.medium == "memory" and .durability == "process"'
	holds '.used_bytes >= .keys * (.key_size + .value_size)'
	holds '.phases | keys_unsorted == ["put", "overwrite", "get"]'
	holds "all(.phases[]; .ops == $2 and (.ops * 1e9 / .elapsed_ns - .ops_per_s | fabs) < 1)"
	holds 'all(.phases[]; [.latency_ns[], .elapsed_ns] | length == 7 and . == sort)'
}

test_run() {
	measures file:store 2000 8 16 32
	measures file:store 256 1 0 1
	measures file:store 5 300 1001 1024
	! has_pool store || die "the pool was left"

	PMKV_URI=file:store "$bench" run --keys 100 >out
	[[ $(grep -cE '^(put|overwrite|get)( +[0-9.]+){7}$' out) == 3 ]] || die "table: $(cat out)"
}

test_run_on_a_daemon() {
	local daemon

	"$pmkvd" --data data --listen "shm:$work/socket" 2>log &
	daemon=$!
	await "$bench" run -u shm:socket --keys 1 2>/dev/null
	measures shm:socket 2000 8 16 32
	measures shm:socket 200 13 5 1
	measures shm:socket 20 8 200000 3

	"$bench" run -u shm:socket --depth 1 >out 2>err &
	await has_pool data
	kill -INT $!
	ends_with 130 $!
	! has_pool data || die "the pool was left after SIGINT"

	"$bench" run -u shm:socket --depth 2 >out 2>err &
	await has_pool data
	kill -KILL $daemon
	ends_with 1 $!
	grep -q pool err || die "no word of the pool that a dead daemon kept: $(cat err)"
}

test_compare() {
	"$bench" compare --dir scratch --keys 10000 --rounds 2 --json >out
	nothing_is_left
	holds ".peers[0] | \"\(.name) server v=\(.version)\" == \"$("$peer" --version | cut -d' ' -f1-3)\""
	holds '.rounds == 2 and .peers[0].key_size == 12'
	holds '[.pmkv, .peers[] | .phases[]] | length == 6 and all(.rounds | length == 2 and min > 0)'
	holds 'all(.pmkv, .peers[] | .phases[]; (.ops_per_s - (.rounds | add / 2) | fabs) <= 1)'
	holds '.pmkv.phases.get.ops_per_s / .peers[0].phases.get.ops_per_s - .peers[0].ratios.get
		| fabs < 0.01'
	holds '.pmkv | .idle_cpu_percent >= 0 and .dram_bytes_per_key > .anon_bytes_per_key'

	"$bench" compare --dir scratch --keys 5000 --key-size 20 --value-size 100 --rounds 1 >out
	[[ $(grep -cE '^(put|overwrite|get)( +[0-9.%]+){5}$' out) == 3 ]] || die "table: $(cat out)"
	grep -q 'no persistence, keys of 20 bytes' out || die "table: $(cat out)"
}

test_compare_cleans_up() {
	refuses 1 'not on tmpfs' compare --dir /proc

	"$bench" compare --dir scratch --depth 1 >out 2>err &
	await has_pool scratch
	kill -INT $!
	ends_with 130 $!
	nothing_is_left

	# The pmkvd in PATH: there is none beside the program in a build tree.
	mkdir lazy
	printf '#!/bin/sh\nexec env -u PMEM2_FORCE_GRANULARITY "%s" "$@"\n' "$pmkvd" >lazy/pmkvd
	chmod +x lazy/pmkvd
	PATH=$work/lazy:$PATH refuses 1 'did not flush' compare --dir scratch --keys 100
	nothing_is_left

	# A peer whose tool fails, then one whose tool is still running at the signal.
	mkdir broken
	ln -s "$peer" broken/redis-server
	ln -s "$(command -v valkey-cli || command -v redis-cli)" broken/redis-cli
	printf '#!/bin/sh\necho out of order\nexit 1\n' >broken/redis-benchmark
	chmod +x broken/redis-benchmark
	refuses 1 'out of order' compare --dir scratch --keys 100 --valkey broken
	nothing_is_left

	printf '#!/bin/sh\necho $$ >tool\nexec sleep 100\n' >broken/redis-benchmark
	"$bench" compare --dir scratch --keys 100 --valkey broken >out 2>err &
	await test -s tool
	kill -TERM $!
	ends_with 143 $!
	nothing_is_left
	[[ ! -e /proc/$(cat tool) ]] || die "the peer's tool was left"
}

test_usage
test_run
test_run_on_a_daemon
if peer=$(command -v valkey-server || command -v redis-server); then
	test_compare
	test_compare_cleans_up
else
	echo "SKIP: pmkv-bench compare needs valkey-server or redis-server in PATH"
	[[ ${CI:-} != true ]]
fi
