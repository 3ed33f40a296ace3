#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Plugins on devdax: refused without pmkv.ko, and served with it, over verbs://. Then on fsdax.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
self=$(realpath "$0")
root=${self%/tests/guest/*}

if [[ ${1:-} != --inside ]]; then
	cp "$root"/kmod/{Kbuild,*.[ch]} .
	make -s -j2 -C "$("$root/tests/guest/kernel")/build" M="$PWD" modules 2>log || { cat log && false; }
	cp pmkv.ko "$BUILD/tests/ado"
	cd "$BUILD"
	exec "$root/tests/guest/run" --devdax - --fsdax - bash "$self" --inside
fi

# suite SCHEME PLACE TEST...
suite() {
	local name

	for name in "${@:3}"; do
		tests/ado/ado-suite daemon/pmkvd tests/ado/{probe,skewed}.so "$1" "$2" "$name" &>/tmp/said ||
			{ cat /tmp/said && false; }
		grep -F '[       OK ]' /tmp/said
	done
}

export PMKV_TEST_HOST=192.0.2.1
tools/pmkvadm/pmkvadm format --force /dev/dax0.0
suite verbs /dev/dax0.0 devdax_needs_the_module

insmod tests/ado/pmkv.ko
suite verbs /dev/dax0.0 values_and_responses_of_any_size what_is_flushed_lasts a_crash \
	a_stray_store_into_the_index files_are_out_of_reach the_host_holds_its_pool_alone \
	the_network_can_be_allowed
suite file /dev/dax0.0 allocations_have_names_and_are_no_keys
rmmod pmkv

suite shm /mnt/fsdax what_is_flushed_lasts
