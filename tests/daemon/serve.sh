#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The daemon as a process, on Unix sockets: shards, cores, signals, failed starts and sleep.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

cores_of() {
	awk '/^Cpus_allowed_list/ { print $2 }' "$1"
}

shard_cores() {
	cores_of "$(grep -lP "^Name:\tshard$1\$" /proc/"$daemon"/task/*/status | sort -V | head -n 1)"
}

# Context switches and CPU ticks of all the daemon's threads.
activity() {
	cat /proc/"$daemon"/task/*/status | awk '/ctxt_switches/ { n += $2 } END { print n }'
	awk '{ print $14 + $15 }' /proc/"$daemon"/stat
}

# Whether a whole second comes, soon, in which the daemon does not run at all.
falls_asleep() {
	local before

	for _ in {1..10}; do
		before=$(activity)
		sleep 1
		[[ $(activity) != "$before" ]] || return 0
	done
	return 1
}

absent() {
	! "$CLIENT" "$1" get "$2" 2>client.err && grep -qi 'pool' client.err
}

ours=$(cores_of /proc/self/status)
first=${ours%%[-,]*} last=${ours##*[-,]}
cat >three.json <<JSON
{"shards": [
	{"core": $last, "data": "a", "listen": ["shm:a.sock", "shm:also-a.sock"]},
	{"core": $first, "data": "b", "listen": ["shm:b.sock"]},
	{"default_backend": "mapstore", "listen": ["shm:c.sock"]}
]}
JSON

# Each shard has its own thread, core, addresses and pools.
ulimit -Sn 256
start --config three.json
holds grep -qE "shards\[0\]: medium .*, durability .*, core $last, data in a\$" log
says log 'shards[0]: listening on shm:also-a.sock'
says log 'shards[2]: medium memory, durability none'
holds test "$(shard_cores 0) $(shard_cores 1) $(shard_cores 2)" = "$last $first $ours"
holds test "$(cores_of "/proc/$daemon/status")" = "$ours"
holds grep -qE "^Max open files +$(ulimit -Hn) " "/proc/$daemon/limits"
for shard in a b c; do
	holds "$CLIENT" "shm:$shard.sock" put "value $shard"
done
holds "$CLIENT" shm:also-a.sock get 'value a'

# A second daemon gets neither the directory nor the socket, and does the first no harm.
exits 1 'error: shards[0]: ' --data a --listen shm:a.sock
holds grep -qiE 'in use|another process|busy' err
exits 1 'b.sock' --data other --listen shm:b.sock
kill -PIPE "$daemon"
kill -XFSZ "$daemon"
holds "$CLIENT" shm:a.sock get 'value a'
holds "$CLIENT" shm:b.sock get 'value b'

# With pools loaded and a client connected, it sleeps; and the client's next call wakes it.
mkfifo hold
"$CLIENT" shm:a.sock idle 'value a' <hold >idle.out &
idler=$!
exec 3>hold
await "$idler" idle.out idle
holds falls_asleep
exec 3>&-
holds wait "$idler"

# A clean stop removes the sockets; a restart finds all but the anonymous pool.
stop TERM
holds test "$(echo ./*.sock)" = './*.sock'
start --config three.json
holds "$CLIENT" shm:a.sock get 'value a'
holds "$CLIENT" shm:b.sock get 'value b'
holds absent shm:c.sock 'value c'

# SIGKILL leaves nothing in the next daemon's way.
holds "$CLIENT" shm:a.sock put 'before the kill'
kill -KILL "$daemon"
wait "$daemon" 2>/dev/null || true
start --data a --listen shm:a.sock --core "$last"
holds test "$(shard_cores 0)" = "$last"
holds "$CLIENT" shm:a.sock get 'before the kill'
stop INT

# Failed starts.
exits 1 'core 1023 is not available' --data never --listen shm:s --core 1023
holds test ! -e never
exits 1 'three.json' --data three.json --listen shm:s
exits 1 'error: shards[1]: ' --config '{"shards": [
	{"data": "a", "listen": ["shm:a.sock"]}, {"data": "b", "listen": ["shm:no/such/folder"]}]}'
holds test "$(grep -c 'pmkvd: ready' err)" = 0 -a ! -e a.sock

# With its standard descriptors closed, no pool or socket takes their place.
"$PMKVD" --data a --listen shm:a.sock <&- >&- 2>&- &
daemon=$!
for _ in {1..600}; do
	"$CLIENT" shm:a.sock get 'before the kill' 2>/dev/null && break
	sleep 0.05
done
holds test "$(readlink /proc/"$daemon"/fd/[012] | uniq)" = /dev/null
holds "$CLIENT" shm:a.sock get 'before the kill'
stop TERM
finish
