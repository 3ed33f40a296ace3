#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Parameters, times, and pmkvadm's commands on volumes.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

# make PARAMETER...
make() {
	expect 0 "${nbdkit[@]}" -U - --run true "$PLUGIN" uri="$PMKV_URI" pool="$pool" volume=v "$@"
}

case_bad_parameters() {
	local text

	declines "no pool is named '$pool'" size=1M
	new_pool
	declines 'when given size='
	declines 'when given size=' size=1M at="$(now)"
	declines 'is not a parameter' colour=red
	declines 'size= takes' size=0
	declines 'at most 1 PiB' size=2P
	declines 'dedup= takes' dedup=maybe
	declines 'RFC 3339' at=2026-01-31T09:30:00
	for text in '' 7 7x -1d 1.5h 1M 5201w 99999999999999999999s; do
		declines 'history= takes' size=1M history="$text"
	done
	for text in '' $'a\nb' "$(printf %0256d 0)"; do
		declines "1 to 255 bytes" size=1M volume="$text"
	done
	expect 1 "${nbdkit[@]}" -U - --run true "$PLUGIN" size=1M
	says 'give uri='
	is_empty
}

case_parameters_must_agree() {
	new_pool
	make size=1M history=1h30m
	make size=1024K history='90 m' dedup=false
	declines 'has size=1048576, not 2097152' size=2M
	declines "has history=1h30m, which only 'pmkvadm volume keep'" history=1h
	declines 'cannot be turned on or off' history=0
	declines 'has dedup=false' dedup=true
	adm volume keep "$pool" v 2W
	make history=14d
	refused 2 'at least 1s' volume keep "$pool" v 0

	make volume=plain size=1M
	declines 'cannot be turned on or off' volume=plain history=1h
	declines 'keeps no history' volume=plain at="$(now)"
	refused 1 'keeps no history' volume restore "$pool" plain "$(now)"
	refused 1 'keeps no history' volume chart "$pool" plain
	refused 1 'keeps no history' volume keep "$pool" plain 1h
}

case_names() {
	local name names=(-n '..' a 'a b' a/b ab $'é"%s\\' "$(printf %0255d 0 | tr 0 z)")

	new_pool
	for name in "${names[@]}"; do
		make volume="$name" size=1P
	done
	adm put "$pool" volume/other 'not a label'
	declines 'other than a volume' volume=other size=1M
	expect 0 adm volume list "$pool" --json
	same "$(jq -r '.[].name' "$work/out")" "$(printf '%s\n' "${names[@]}" | sort)"
	holds 'all(.size == 1125899906842624 and .state == "idle" and .history_seconds == 0)'
	for name in "${names[@]}"; do
		adm volume delete -- "$pool" "$name"
	done
	same "$(contents)" 1
	refused 3 'no volume named' volume info "$pool" a
	refused 3 'no pool' volume delete missing a
	refused 2 'list, info' volume frob
}

case_far_end_of_the_largest() {
	local end=$(((1 << 50) - 5000))

	new_pool
	attach a size=1P history=1h
	does a "write -P 7 $end 5000"
	crash a
	attach a
	does a "read -P 7 $end 5000" 'read -P 0 1T 4k'
	detach a
	same "$(info data)" 8192
}

case_newer_format() {
	new_pool
	printf 'pmkvvolm\1\0\0\0\4\0\0\0%024d' 0 | adm put "$pool" volume/v
	declines 'newer pmkv' size=1M
	refused 1 'newer pmkv' volume delete "$pool" v
}

case_restore_and_undo() {
	local good undo

	new_pool
	attach a size=1M history=1h dedup=true
	does a 'write -P 1 0 64k'
	good=$(now)
	does a 'write -P 2 32k 64k' 'discard 0 4k'
	detach a
	expect 0 adm volume restore "$pool" v "$good" --json
	undo=$(jq -r .undo "$work/out")
	attach a
	does a 'read -P 1 0 64k' 'read -P 0 64k 32k'
	detach a
	expect 0 adm volume restore "$pool" v "$undo"
	attach a
	does a 'read -P 0 0 4k' 'read -P 1 4k 28k' 'read -P 2 32k 64k'
	detach a

	refused 1 "too early: the history of volume 'v' runs from $(info oldest) to 2" \
		volume restore "$pool" v 2020-01-01T00:00:00Z
	refused 1 'too late' volume restore "$pool" v 9999-01-01T00:00:00Z
	refused 2 'RFC 3339' volume restore "$pool" v yesterday
	declines "runs from $(info oldest)" at=1969-01-01T00:00:00Z

	expect 0 adm volume chart "$pool" v --json
	holds '[(map(.written), map(.trimmed), map(.restores)) | add] == [131072, 4096, 2]'
	expect 0 adm volume chart "$pool" v
	grep -qE '^2.*Z .* KiB .*\|#{10}' "$work/out" || fail "no bar in $(<"$work/out")"
	refused 1 'it runs from' volume chart "$pool" v --until 2020-01-01T00:00:00Z
}

# As people start it: in the background, with a relative path.
case_background() {
	local pid

	PMKV_URI=file:here new_pool
	"${nbdkit[@]}" -U "$work/a.socket" -P "$PWD/pid" "$PLUGIN" uri=file:here pool="$pool" \
		volume=v size=1M history=1h
	eventually test -s pid
	pid=$(<pid)
	servers[a]=$pid
	does a 'write -P 1 0 4k' 'read -P 1 0 4k'
	PMKV_URI=file:here declines "for its export 'at=TIME'" at="$(now)"
	kill "$pid"
	eventually adm -u file:here volume delete "$pool" v 2>/dev/null
	unset 'servers[a]'
}

case_with_credentials() {
	local pid

	new_pool
	adm access add rules disk credentials=credentials
	adm access grant rules disk "$pool" read,write
	serve tcp --access rules
	declines 'demands TLS' size=1M
	"${nbdkit[@]}" -U "$work/guarded.socket" -P "$PWD/pid" "$PLUGIN" uri="$PMKV_URI" pool="$pool" \
		volume=v size=1M credentials=credentials
	eventually test -s pid
	pid=$(<pid)
	servers[guarded]=$pid
	does guarded 'write -P 1 0 512k' 'read -P 1 0 512k'
	kill "$pid"
	eventually adm --credentials credentials volume delete "$pool" v 2>/dev/null
	unset 'servers[guarded]'
	stop_serving
}

case_with_a_daemon_that_lacks_plugins() {
	new_pool
	make size=1M history=1h
	serve shm
	declines 'started with --plugin cdp'
	declines 'started with --plugin cdp --plugin dedup' volume=new size=1M history=1h dedup=true
	make volume=plain size=1M
	stop_serving
	serve shm --plugin cdp
	declines 'started with --plugin dedup' volume=new size=1M dedup=true
	expect 0 adm volume list "$pool" --json
	holds 'map(.name) == ["plain", "v"]'
	stop_serving
}

kept_is() {
	[[ $(info kept) == "$1" ]]
}

case_with_a_reader_of_the_past() {
	local good

	serve shm --plugin cdp
	new_pool
	attach a size=1M history=1h
	does a 'write -P 1 0 1M'
	good=$(TZ=NPT-5:45 date +%Ft%T.%N123%:z)
	does a 'write -P 2 0 1M'
	head -c 1M /dev/zero | tr '\0' '\1' >ones
	attach past at="$good"
	nbdinfo --is read-only "$(nbd past)"
	does a 'write -P 3 0 1M'
	shows ones past

	# Its instant outlasts the history's length, until it ends.
	detach a
	sleep 1
	adm volume keep "$pool" v 1s
	attach a
	shows ones past
	kept_is 3145728
	detach past
	eventually kept_is 1048576
	declines 'too early' at="$good"
	does a 'read -P 3 0 1M'
	detach a
	stop_serving
}

# There are more connections than an index has holds.
case_with_many_readers_of_one_instant() {
	local good

	new_pool
	attach a size=1M history=1h
	does a 'write -P 1 0 4k'
	good=$(now)
	does a 'write -P 2 0 4k'
	expect 0 nbdcopy --connections=40 --threads=40 "$(nbd a "at=$good")" copy
	same "$(tr -d '\0' <copy | tr '\1' x)" "$(printf %04096d 0 | tr 0 x)"
	detach a
}

case_with_a_reader_at_shutdown() {
	local reader

	serve shm --plugin cdp
	new_pool
	attach a size=1M history=1h
	does a 'write -P 1 0 1M'
	mkfifo commands
	qemu-io -r -f raw "$(nbd a "at=$(now)")" <commands >said 2>&1 &
	reader=$!
	exec 3>commands
	echo 'read 0 4k' >&3
	eventually grep -q 'read 4096' said
	does a 'write -P 2 0 1M'
	kill "${servers[a]}"
	exec 3>&-
	wait $reader
	wait "${servers[a]}" || fail "nbdkit exited with $?"
	unset 'servers[a]'
	sleep 1
	adm volume keep "$pool" v 1s
	kept_is 1048576 || fail "the instant is still held"
	stop_serving
}

run_cases
