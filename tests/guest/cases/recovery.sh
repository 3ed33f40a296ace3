#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The recovery of pmkv-recovery(7): ext4 on a volume, over verbs, is ruined and got back.
PMKVD=$BUILD/daemon/pmkvd
tree=$(realpath "$(dirname "$0")/../../../lib")
plugin=$BUILD/tools/nbd/nbdkit-pmkv-plugin.so
# shellcheck source=../../daemon/common.sh
. "$(dirname "$0")/../../daemon/common.sh"

export PMKV_URI=verbs://192.0.2.1:7006
servers=()

# attach N PARAMETER... makes /dev/nbdN.
attach() {
	rm -f "$1.socket"
	nbdkit -f -t 4 -U "$1.socket" "$plugin" uri=$PMKV_URI pool=disks volume=home "${@:2}" 2>>err &
	servers[$1]=$!
	until [[ -S $1.socket ]]; do
		kill -0 "${servers[$1]}" || fail "nbdkit did not start"
		sleep 0.1
	done
	holds nbd-client -unix "$1.socket" "/dev/nbd$1" >/dev/null
}

detach() {
	holds nbd-client -d "/dev/nbd$1" >/dev/null
	kill "${servers[$1]}"
	holds wait "${servers[$1]}"
}

# is_sound N
is_sound() {
	holds e2fsck -fn "/dev/nbd$1"
	mkdir -p past
	holds mount -o ro "/dev/nbd$1" past
	holds diff -r original past/tree
	holds umount past
}

holds modprobe nbd nbds_max=2
cp -r "$tree" original
start --insecure --data data --listen $PMKV_URI --plugin cdp
holds pmkvadm pool create disks --size 32M

attach 0 size=32M history=7d
holds mkfs.ext4 -q -b 4096 /dev/nbd0
mkdir live
holds mount /dev/nbd0 live
holds cp -r original live/tree
# A freeze leaves the journal empty, so that the instant is a clean file system.
holds fsfreeze -f live
good=$(date +%FT%T.%N%:z)
holds fsfreeze -u live

holds find live/tree -type f -exec shred -n 1 {} +
holds sync -f live
holds test "$(diff -rq original live/tree | wc -l)" = "$(find original -type f | wc -l)"

attach 1 at="$good"
is_sound 1
detach 1

holds umount live
detach 0
holds pmkvadm volume restore disks home "$good"
attach 0
is_sound 0
detach 0
stop TERM
finish
