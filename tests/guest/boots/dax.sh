#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# devdax, fsdax and pmkv.ko. It spoils its NVDIMMs, so it has a boot of its own.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR
self=$(realpath "$0")
root=${self%/tests/guest/*}

# build_module FOLDER NAME
build_module() {
	mkdir "$2"
	cp "$root/$1"/{Kbuild,*.[ch]} "$2"
	make -s -j2 -C "$("$root/tests/guest/kernel")/build" M="$PWD/$2" modules 2>"$2.log" ||
		{ cat "$2.log" && false; }
	cp "$2/$2.ko" "$BUILD/tests/media"
}

if [[ ${1:-} != --inside ]]; then
	build_module kmod pmkv
	build_module tests/media/hmem hmem
	cd "$BUILD"
	exec "$root/tests/guest/run" --devdax - --devdax - --fsdax - bash "$self" --inside
fi

tests=$PWD/tests/media
PATH=$PWD/daemon:$PWD/tools/pmkvadm:$PATH
cd /tmp

# refused WORDS COMMAND...
refused() {
	local said

	! said=$("${@:2}" 2>&1) && [[ $said == *"$1"* ]]
}

# serve DEVICE DEVICE
serve() {
	: >log
	pmkvd --config '{"shards": [{"listen": ["shm:socket"], "default_backend": "hstore",
		"dax_config": [{"path": "'"$1"'", "addr": "0x9000000000"}, {"path": "'"$2"'"}]}]}' 2>log &
	daemon=$!
	until [[ $(<log) == *ready* ]]; do
		kill -0 $daemon || { cat log && false; }
		sleep 0.2
	done
}

"$tests/test-nvdimm"
"$tests/test-window" "$tests/pmkv.ko"

# The file system's NVDIMM comes back as memory of the kind that CXL gives.
start=$(</sys/bus/nd/devices/region2/resource)
umount /mnt/fsdax
echo region2 >/sys/bus/nd/drivers/nd_region/unbind
modprobe dax_hmem
insmod "$tests/hmem.ko" start=$((start + (768 << 20))) size=$((128 << 20))

[[ $(pmkvadm devices --json) == *'"/dev/dax9.0","kind":"devdax","state":"needs attention","size":134217728,"durability":"process"'*'pmkvadm format /dev/dax9.0'* ]]
pmkvadm format /dev/dax9.0
refused 'pmkvadm format --force' pmkvadm format /dev/dax0.0
pmkvadm format --force /dev/dax0.0
pmkvadm -u file:/dev/dax9.0 pool create cxl --size 1M

# Only the device's own mode is needed. The build folder may be closed to other users.
cp "$tests"/../../tools/pmkvadm/pmkvadm .
ldd "$tests"/../../tools/pmkvadm/pmkvadm | awk '/libpmkv/ { print $3 }' | xargs cp -t .
chown 65534 /dev/dax0.0
[[ $(LD_LIBRARY_PATH=/tmp setpriv --reuid 65534 ./pmkvadm -u file:/dev/dax0.0 \
	pool create plain --size 1M --json) == *'"durability":"power"'* ]]

export PMKV_URI=shm:socket
serve /dev/dax0.0 /dev/dax9.0
[[ $(<log) == *'durability process'*'data also in /dev/dax9.0'* ]]
refused 'is in use' pmkvadm -u file:/dev/dax0.0 pool list
pmkvadm put cxl key value
[[ $(pmkvadm get cxl key) == value ]]
refused 'in use' rmmod pmkv
kill -KILL $daemon
wait $daemon 2>/dev/null || true
rmmod pmkv
[[ $(pmkvadm -u file:/dev/dax9.0 get cxl key) == value ]]
