#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# TCP addresses, and the refusal to listen beyond loopback. All of it runs in a network namespace
# of its own, so that even a broken guard exposes nothing.
if [[ $* != --inside ]]; then
	if ! unshare --map-root-user --net true; then
		echo "SKIP: cannot make a network namespace; allow user namespaces, or run as root"
		exit 77
	fi
	exec unshare --map-root-user --net "$0" --inside
fi
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

listening() {
	ss -Hltn | awk '{ print $4 }' | sort | xargs
}

PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add 192.0.2.1/32 dev lo label lo:test

start --config '{"net_providers": "sockets", "shards": [
	{"net": "lo", "default_backend": "hstore", "dax_config": [{"path": "a", "addr": "0x1000"}]},
	{"port": 7001, "addr": "127.0.0.2", "default_backend": "mapstore"}]}'
holds test "$(listening)" = '127.0.0.1:11921 127.0.0.2:7001'
holds "$CLIENT" tcp://127.0.0.1:11921 put one
holds "$CLIENT" tcp://127.0.0.2:7001 put two
exits 1 'tcp://127.0.0.2:7001' --data b --listen tcp://127.0.0.2:7001
holds grep -qiE 'in use|another' err
holds "$CLIENT" tcp://127.0.0.1:11921 get one
stop TERM

# The port can be had again at once.
start --data a --listen tcp://127.0.0.1:11921
holds "$CLIENT" tcp://127.0.0.1:11921 get one
stop TERM

for host in 0.0.0.0 '[::]' 192.0.2.1 0; do
	exits 1 'pass --insecure' --data never --listen shm:s --listen "tcp://$host:7002"
done
by_device='{"shards": [{"data": "a", "net": "lo:test", "port": 7003}]}'
exits 1 'pass --insecure' --config "$by_device"
holds test ! -e never -a ! -e s

start --data a --listen tcp://0.0.0.0 --insecure
says log 'warning: shards[0]: tcp://0.0.0.0 is beyond loopback'
holds "$CLIENT" tcp://192.0.2.1 get one
stop TERM

start --config "$by_device" --insecure
holds test "$(listening)" = 192.0.2.1:7003
stop TERM
exits 1 "no network device named 'eth9'" --insecure \
	--config '{"shards": [{"data": "a", "net": "eth9"}]}'
finish
