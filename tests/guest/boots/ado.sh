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

serve() {
	daemon/pmkvd --data /dev/dax0.0 --listen "$PMKV_URI" --insecure --plugin versioning &
	daemon=$!
	until pmkvadm stats &>/dev/null; do
		kill -0 "$daemon"
		sleep 0.1
	done
}

export PMKV_TEST_HOST=192.0.2.1 PATH=$PWD/tools/pmkvadm:$PATH
pmkvadm format --force /dev/dax0.0
suite verbs /dev/dax0.0 devdax_needs_the_module

insmod tests/ado/pmkv.ko
suite verbs /dev/dax0.0 a_crash files_are_out_of_reach the_host_holds_its_pool_alone \
	the_network_can_be_allowed

# Revisions on devdax, over verbs://, outlive their daemon.
export PMKV_URI=verbs://$PMKV_TEST_HOST
seq 200000 >/tmp/large
serve
pmkvadm pool create notes --size 32M
for value in /tmp/large /dev/null; do
	pmkvadm invoke notes plan 'versioning put' --create --detached --value "$value"
done
kill -KILL "$daemon"
wait "$daemon" || true
serve
pmkvadm invoke notes plan 'versioning get -1' | cmp - /tmp/large
kill "$daemon"
wait "$daemon"
rmmod pmkv

suite shm /mnt/fsdax a_crash
