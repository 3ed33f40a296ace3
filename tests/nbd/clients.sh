#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The usual clients, and a real tree's image.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"
PATH=$PATH:/usr/sbin:/sbin

tree_image() {
	mkfs.ext4 -q -b 4096 -O ^has_journal -d "$source_root/tests" tree.img 8M >/dev/null
}

copies_and_verifies() {
	attach a size=8M "$@"
	expect 0 nbdinfo --json "$(nbd a)"
	holds '.exports[0] | [.can_flush, .can_fua, .can_trim, .can_zero, .can_multi_conn] | all'
	nbdcopy --flush tree.img "$(nbd a)"
	shows tree.img a
	nbdcopy "$(nbd a)" copy.img
	cmp tree.img copy.img
	expect 0 fio --name=verify --ioengine=nbd --uri="$(nbd a)" --rw=randwrite --bsrange=512-32k \
		--size=1M --offset_increment=1M --numjobs=2 --iodepth=16 --verify=crc32c --thread
	detach a
}

case_clients() {
	tree_image
	POOL_SIZE=32M each_kind copies_and_verifies
}

used() {
	adm pool info "$pool" --json | jq .used
}

used_below() {
	(($(used) < $1))
}

stores_twice_in_the_room_of_once() {
	local empty once twice

	new_pool_of 32M
	attach a size=16M dedup=true "$@"
	empty=$(used)
	does a 'write -s tree.img 0 8M'
	once=$(used)
	does a 'write -s tree.img 8M 8M'
	twice=$(used)
	echo "pool bytes with ${1:-no history}: empty $empty, once $once, twice $twice"
	((once - empty > 1000000 && (twice - once) * 20 < once - empty)) || fail "no saving"
	shows twice.img a
	expect 0 adm volume info "$pool" v --json
	holds '.saved_percent >= 50 and .saved >= .data / 2 and .used < .data'

	does a 'discard 0 16M'
	eventually used_below $((empty + (once - empty) / 20))
	echo "trimmed $(used)"
	same "$(info kept)" 0
	detach a
	adm pool delete "$pool"
}

case_dedup_saves() {
	tree_image
	cat tree.img tree.img >twice.img
	stores_twice_in_the_room_of_once
	stores_twice_in_the_room_of_once history=1s
}

serve shm --plugin cdp --plugin dedup
run_cases
