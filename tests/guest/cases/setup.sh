#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# What a user of verbs meets first: addresses, MCAS's "net", the memlock limit, and no device.
PMKVD=$BUILD/daemon/pmkvd
# shellcheck source=../../daemon/common.sh
. "$(dirname "$0")/../../daemon/common.sh"

uri=verbs://192.0.2.1

# fails TEXT COMMAND...
fails() {
	local status=0

	"${@:2}" >out 2>err || status=$?
	holds test $status = 1
	says err "$1"
}

# Root is exempt from the memlock limit until it gives that up.
unprivileged=(setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock)
head -c 3000000 /dev/urandom >value

# "net" names an RDMA device or an interface. Staging is logged once.
start --insecure --config '{"net_providers": "verbs", "shards": [
	{"net": "rxe0", "port": 7001, "data": "/mnt/fsdax/setup"},
	{"net": "eth0", "port": 7002, "default_backend": "mapstore"},
	{"listen": ["verbs://[::]:7003", "verbs://0.0.0.0:7003"], "default_backend": "mapstore"}]}'
says log "listening on $uri:7002"
holds pmkvadm -u $uri:7001 pool create p --size 8M
holds pmkvadm -u $uri:7001 put p k <value
holds cmp value <(pmkvadm -u $uri:7001 get p k)
holds test "$(grep -c 'transfers are staged' log)" = 1
holds pmkvadm -u 'verbs://[2001:db8::1]:7003' pool create p --size 2M
# All of /etc is replaced, since a bare root has no hosts file to mount over.
mkdir etc
cp -r /etc/libibverbs.d etc
echo 'hosts: files' >etc/nsswitch.conf
echo '192.0.2.1 rdma-host' >etc/hosts
holds unshare --mount sh -c 'mount --bind etc /etc && pmkvadm -u verbs://rdma-host:7003 pool delete p'
fails "address of the daemon's RDMA interface" pmkvadm -u verbs://127.0.0.1:7003 stats
fails "pmkvadm's memlock limit is 65536 bytes, and RDMA needs 524288" \
	"${unprivileged[@]}" prlimit --memlock=65536 pmkvadm -u $uri:7002 stats
stop TERM
rm -r /mnt/fsdax/setup

fails "no RDMA or network device named 'mlx5_9'" pmkvd --insecure \
	--config '{"net_providers": "verbs", "shards": [{"net": "mlx5_9", "data": "d"}]}'
fails 'no RDMA device of this host has that address' pmkvd --insecure --data d --listen verbs://192.0.2.9
fails 'no RDMA device of this host has that address' pmkvd --insecure --data d --listen verbs://127.0.0.1

# The daemon's limit: first too low for a client, then for a value, and then enough.
rm log
"${unprivileged[@]}" prlimit --memlock=65536: pmkvd --insecure --data d --listen $uri 2>log &
daemon=$!
await $daemon log 'pmkvd: ready'
export PMKV_URI=$uri
fails "pmkvd's memlock limit is 65536 bytes, and RDMA needs 524288; raise it" pmkvadm stats
says log "refused a client: pmkvd's memlock limit"
prlimit --pid $daemon --memlock=2000000:
holds pmkvadm pool create p --size 8M
fails "pmkvd's memlock limit is 2000000 bytes, and RDMA needs" pmkvadm put p k <value
prlimit --pid $daemon --memlock="$(sed -E 's/.*RDMA needs ([0-9]+).*/\1/' err):"
holds pmkvadm put p k <value
stop TERM

hidden=(unshare --mount sh -c 'mount -t tmpfs none /dev/infiniband && exec "$@"' sh)
fails 'this host has no RDMA device' "${hidden[@]}" pmkvadm stats
fails 'this host has no RDMA device' "${hidden[@]}" pmkvd --insecure --data d --listen $uri
finish
