#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# What can be seen of devices without having one. tests/guest/boots/dax.sh has the rest.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

case_survey() {
	expect 0 prlimit --memlock=4096 "$PMKVADM" devices --json
	holds '.memlock == 4096 and (.devices | type) == "array"'
	holds 'any(.devices[]; .kind == "rdma") == any(.advice[]; .subject == "memlock")'
	holds 'any(.devices[]; .kind == "rdma") != any(.advice[]; .subject == "rdma")'
	expect 0 prlimit --memlock=4096 "$PMKVADM" devices
	grep -q '^memlock  *4096 ' "$work/out" || fail "the table lacks the limit"
	[[ ! -e $work/store ]] || fail "it opened a store"
}

case_only_devdax_is_formatted() {
	echo precious >file
	refused 1 'is not a devdax device' format --force file
	same "$(<file)" precious
	refused 1 'is not a devdax device' format .
	refused 1 'cannot open the device absent' format absent
	refused 2 'needs DEVICE' format
}

case_several_paths_must_be_devices() {
	mkdir a b
	expect 1 "$PMKVD" --config '{"shards": [{"listen": ["shm:s"], "dax_config": [{"path": "a"}, {"path": "b"}]}]}'
	says 'a is not a devdax device'
}

# Past the end of a file on tmpfs, memory gives SIGBUS as a poisoned line does.
case_the_daemon_outlives_sigbus() {
	memory=$(mktemp -d -p /dev/shm)
	trap 'rm -rf "$memory"; clean_up' EXIT
	ln -s "$memory" "$work/store"
	serve tcp
	new_pool
	adm put "$pool" inline value
	noise 1000 | adm put "$pool" outside
	adm pool create other --size 1M
	truncate --size 128K "$memory/$pool"*

	refused 1 damaged get "$pool" outside
	value_is inline value
	noise 1000 | expect 1 adm put "$pool" new
	says 'could not be written'
	grep -q 'are poisoned' "$work/daemon.log" || fail "the log says nothing"
	adm put other key value
	stop_serving
	rm "$work/store"
}

run_cases
