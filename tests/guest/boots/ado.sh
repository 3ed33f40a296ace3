#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Plugins on devdax: refused without pmkv.ko, and served with it, over verbs://. Then on fsdax.
# While the module is there, its verbs device; and last, the module on a kernel with no InfiniBand.
set -Eeuo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
self=$(realpath "$0")
root=${self%/tests/guest/*}

# build_module NAME [VARIABLE=VALUE]
build_module() {
	mkdir "$1"
	cp "$root"/kmod/{Kbuild,*.[ch]} "$1"
	make -s -C "$("$root/tests/guest/kernel")/build" M="$PWD/$1" "${@:2}" modules 2>"$1/log" ||
		{ cat "$1/log" && false; }
	cp "$1/pmkv.ko" "$BUILD/tests/ado/$1.ko"
}

if [[ ${1:-} != --inside ]]; then
	build_module plain CONFIG_INFINIBAND=n &
	build_module pmkv
	wait $!
	cd "$BUILD"
	exec "$root/tests/guest/run" --devdax - --fsdax - bash "$self" --inside
fi

# passes COMMAND... runs a program of CMocka tests, and shows its whole output only if it fails.
passes() {
	"$@" &>/tmp/said || { cat /tmp/said && false; }
	grep -F '[       OK ]' /tmp/said
}

# suite SCHEME PLACE TEST...
suite() {
	local name

	for name in "${@:3}"; do
		passes tests/ado/ado-suite daemon/pmkvd tests/ado/{probe,skewed}.so "$1" "$2" "$name"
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

crash() {
	kill -KILL "$daemon"
	wait "$daemon" || true
	serve
}

devices() {
	ibv_devices | awk 'NR > 2 { print $1 }' | sort | xargs
}

use_verbs_device() {
	# The stock tools find it through the driver's file, and only once if that is preloaded too.
	echo "driver ${driver%-rdmav34.so}" >/etc/libibverbs.d/pmkv.driver
	[[ $(devices) == 'pmkv0 rxe0' ]]
	[[ $(LD_PRELOAD=$driver devices) == 'pmkv0 rxe0' ]]
	[[ $(ibv_devinfo | grep -E 'hca_id|state' | paste - - | sort) == *pmkv0*ACTIVE*rxe0*ACTIVE* ]]
	passes tests/dsa/dsa-suite daemon/pmkvd tests/client/libdisk-shim.so shm tmpfs 'events_*'

	[[ $(tests/dsa/region 7) == 'written through verbs; the first run; counter 7' ]]
	crash
	printf '\7\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0written through verbs' >/tmp/record
	truncate -s 64 /tmp/record
	pmkvadm get dsa record | cmp - /tmp/record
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
crash
pmkvadm invoke notes plan 'versioning get -1' | cmp - /tmp/large

driver=$PWD/provider/dsa/libpmkv-rdmav34.so
[[ ! -f $driver ]] || use_verbs_device
kill "$daemon"
wait "$daemon"
rmmod pmkv
if [[ -f $driver ]]; then
	[[ $(devices) == rxe0 ]]
	[[ $(LD_PRELOAD=$driver devices) == 'pmkv0 rxe0' ]]
else
	echo "SKIP: the driver of pmkv0 was not built"
fi

suite shm /mnt/fsdax a_crash

rdma link delete rxe0
rmmod rdma_rxe rdma_ucm rdma_cm iw_cm ib_cm ib_uverbs ib_core
insmod tests/ado/plain.ko
suite shm /dev/dax0.0 the_host_holds_its_pool_alone
