#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# pmkv-bench as a user runs it: its reports' structure, its refusals and its cleaning up.
# Nothing here depends on how fast anything is.
#
#   cli.sh PMKV-BENCH PMKVD
# shellcheck disable=SC2016 # jq has variables too
set -euo pipefail

bench=$(realpath "$1")
pmkvd=$(realpath "$2")
libraries=$(ldd "$bench" | awk '/libpmkv/ { print $3 }' | xargs dirname | paste -sd:)
unset PMKV_URI

work=$(mktemp -d /dev/shm/pmkv-test.XXXXXX)
disk=$(mktemp -d /var/tmp/pmkv-test.XXXXXX)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$work" "$disk"' EXIT
cd "$work"
mkdir scratch
small=(--dir scratch --disk "$disk" --keys 10000 --time 2)

# nbdkit is not sanitized; nbd/common.sh says what a sanitized plugin needs of it, and finds leaks.
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	mkdir bin
	printf '#!/bin/sh\nLD_PRELOAD="%s libp11-kit.so.0" LSAN_OPTIONS=detect_leaks=0 exec "%s" "$@"\n' \
		"$SANITIZER_RUNTIME" "$(command -v nbdkit)" >bin/nbdkit
	chmod +x bin/nbdkit
	PATH=$work/bin:$PATH
fi

die() {
	echo "FAILED: $*" >&2
	exit 1
}

# holds FILTER checks the last report.
holds() {
	jq -e "$1" out >/dev/null || die "$1 is false of $(cat out)"
}

has_figures() {
	grep -qE '[0-9]([KMG]?/s|[num]s)|^load|ops' out
}

# refuses STATUS WORDS ARGUMENT...
refuses() {
	local status=0

	"$bench" "${@:3}" >out 2>err || status=$?
	((status == $1)) || die "${*:3}: status $status, not $1: $(cat err)"
	grep -qF -- "$2" err || die "${*:3}: no '$2' in: $(cat err)"
	! has_figures || die "${*:3}: figures after a failure"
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
	! has_figures || die "figures from a run that was cut short"
}

nothing_is_left() {
	[[ -z $(find scratch "$disk" -mindepth 1) ]] || die "files were left: $(ls -R scratch "$disk")"
	! pgrep -af -- "$work/scratch/|$disk/" || die "a process was left"
}

test_usage() {
	"$bench" --help | grep compare >/dev/null
	refuses 2 'run or compare'
	refuses 2 "unknown command 'walk'" walk
	refuses 2 'give -u URI' run
	refuses 2 '--keys takes a whole number' run -u file:never --keys 1M
	refuses 2 '--depth takes a whole number from 1 to 1024' run -u file:never --depth 0
	refuses 2 '--value-size takes a whole number from 32' run -u file:never --value-size 32:16
	refuses 2 'raise --key-size' run -u file:never --key-size 1 --keys 257
	refuses 2 'takes one client' run -u file:never --clients 1:2
	refuses 2 "nothing called 'ycsb-d'" run -u file:never get ycsb-d
	refuses 2 '--rounds is for compare' run -u file:never --rounds 3
	refuses 2 'starts its own stores' compare -u file:never
	refuses 2 'from 10000' compare --keys 9999
	refuses 2 '--list names its rows' compare 'none-*'
	refuses 1 'core 1023' run -u file:never --core 1023
	refuses 1 absent run -u shm:absent
	refuses 1 'give its folder to --valkey' compare --valkey scratch shm-get-32
	refuses 1 'not on tmpfs' compare --dir /proc
	refuses 1 'not on a disk' compare --disk scratch floor-sync
	refuses 1 'cannot save' compare --save absent/results
	[[ ! -e never ]] || die "a refused run made a store"
}

# measures URI KEYS KEY-SIZE VALUE-SIZE DEPTH [OPTION]...
measures() {
	"$bench" run -u "$1" --keys "$2" --key-size "$3" --value-size "$4" --depth "$5" "${@:6}" \
		--time 5 --json >out
	holds "[.runs[] | .keys, .key_size, .value_size, .depth] == [$2, $3, $4, $5]"
	holds '.runs[0] | .medium == "memory" and .durability == "process"'
	holds '.runs[0] | .used_bytes >= .keys * (.key_size + .value_size)'
	holds '.runs[0].workloads | keys_unsorted == ["load", "put", "get", "ycsb-a", "ycsb-b", "ycsb-c"]'
	holds ".runs[0].workloads.load.ops == $2"
	holds 'all(.runs[0].workloads[]; (.ops * 1e9 / .elapsed_ns - .ops_per_s | fabs) < 1)'
	holds 'all(.runs[0].workloads[]; [.latency_ns[], .elapsed_ns] | length == 7 and . == sort)'
	holds 'all(.runs[0].workloads[]; .ops == ([.histogram[][1]] | add))'
}

test_run() {
	measures file:store 2000 8 16 32
	measures file:store 256 1 0 1
	measures file:store 5 300 1001 1024
	! has_pool store || die "the pool was left"

	PMKV_URI=file:store "$bench" run --keys 100 --time 5 --histogram get 'ycsb-[ab]' >out
	[[ $(grep -E '^[a-z-]+( +[0-9.]+){8}$' out | cut -d' ' -f1 | xargs) == 'get ycsb-a ycsb-b' ]] ||
		die "table: $(cat out)"
	grep -qE '^  to +[0-9.]+ us +[0-9]+ #+$' out || die "histogram: $(cat out)"
}

# invokes URI DEPTH
invokes() {
	"$bench" run -u "$1" --keys 500 --depth "$2" --time 5 --json same-key key-set >out
	holds '.runs[0].workloads | keys_unsorted == ["same-key", "key-set"] and all(.[]; .ops > 0)'
}

test_run_on_daemons() {
	local daemon other

	"$pmkvd" --data data --listen "shm:$work/socket" 2>log &
	daemon=$!
	"$pmkvd" --data other --listen "shm:$work/other.socket" --plugin passthru 2>other.log &
	other=$!
	await grep -q ready log
	await grep -q ready other.log
	measures shm:socket 2000 8 16 32
	measures shm:socket 200 13 5 1 --no-map
	measures shm:socket 20 8 200001 3
	measures shm:socket 20 8 200001 3 --direct
	invokes shm:other.socket 1
	invokes shm:other.socket 32
	invokes file:store 32
	refuses 1 'has no plugins' run -u shm:socket --keys 10 same-key

	"$bench" run -u shm:socket -u shm:other.socket --keys 600 --time 5 --clients 1:3 \
		--value-size 16:20 --json get >out
	holds '[.runs[] | [.value_size, .clients, .keys]] ==
		[(16, 20) as $size | [$size, 2, 300], [$size, 4, 150], [$size, 6, 100]]'
	holds 'all(.runs[]; .workloads.get.slowest_ops_per_s * .clients <= .workloads.get.ops_per_s + 1)'
	kill $other
	wait $other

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
	local name version rows

	"$bench" compare "${small[@]}" --rounds 2 --save saved >table
	nothing_is_left
	cmp table saved.txt
	cp saved.json out
	rows=$("$bench" compare --list | cut -d' ' -f1 | xargs)
	holds ".rows | keys_unsorted | join(\" \") == \"$rows\""
	read -r name _ version _ < <("$peer" --version)
	holds ".versions | .$name == \"${version#v=}\" and has(\"LMDB\") and has(\"pmkv\")"
	holds '.rows["shm-get-32"] | .against.name == "'"$name"'" and (.ratio.rounds | length) == 2'
	holds 'all(.rows[] | (.measured, .against, .ratio) // empty;
		(.median - (.rounds | add / length) | fabs) <= 1e-9 * (.median | fabs))'
	holds 'all(.rows[] | select(.ratio) | [.measured, .against, .ratio | .rounds] | transpose[];
		(.[0] / .[1] - .[2] | fabs) <= 1e-9 * .[2])'
	holds 'all(.rows[] | select(has("met")); (.ratio // .measured).median as $score
		| .met == if .at_least then $score >= .at_least else $score <= .at_most end)'
	holds 'all(.rows[] | select(.unit == "ops_per_s" or .unit == "ns"); .measured.median > 0)'
	holds '.rows["pool-bytes"].measured.median >= 64'
	holds "[.rows[] | select(.met == false)] | length == $(grep -c ' MISSED' table)"
	[[ $(grep -c '<rect' saved.svg) == 20 ]] || die "chart: $(cat saved.svg)"

	"$bench" compare "${small[@]}" --rounds 1 --json --valkey absent 'floor-[pr]*' >out
	holds '.rows | keys == ["floor-persist", "floor-read"]'
}

test_compare_cleans_up() {
	"$bench" compare "${small[@]}" --time 10000 shm-put-1 >out 2>err &
	await has_pool scratch
	kill -INT $!
	ends_with 130 $!
	nothing_is_left

	# A copy of the program takes the pmkvd beside it.
	mkdir lazy
	cp "$bench" lazy
	printf '#!/bin/sh\nexec env -u PMEM2_FORCE_GRANULARITY "%s" "$@"\n' "$pmkvd" >lazy/pmkvd
	chmod +x lazy/pmkvd
	LD_LIBRARY_PATH=$libraries bench=lazy/pmkv-bench \
		refuses 1 'does not flush' compare "${small[@]}" shm-put-1
	nothing_is_left

	# A peer whose tool fails, then one whose tool is still running at the signal.
	mkdir broken
	ln -s "$peer" broken/redis-server
	ln -s "$(command -v valkey-cli || command -v redis-cli)" broken/redis-cli
	printf '#!/bin/sh\necho out of order\nexit 1\n' >broken/redis-benchmark
	chmod +x broken/redis-benchmark
	refuses 1 'out of order' compare "${small[@]}" --valkey broken shm-get-32
	nothing_is_left

	printf '#!/bin/sh\necho $$ >tool\nexec sleep 100\n' >broken/redis-benchmark
	"$bench" compare "${small[@]}" --valkey broken disk-put-1 >out 2>err &
	await test -s tool
	kill -TERM $!
	ends_with 143 $!
	nothing_is_left
	[[ ! -e /proc/$(cat tool) ]] || die "the peer's tool was left"
}

test_usage
test_run
test_run_on_daemons
if peer=$(command -v valkey-server || command -v redis-server); then
	test_compare
	test_compare_cleans_up
else
	echo "SKIP: pmkv-bench compare needs valkey-server or redis-server in PATH"
	[[ ${CI:-} != true ]]
fi
