#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Damaged pools, and files, streams and daemons that fail.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

# Root reads anything, until it gives that right up.
as_mortal() {
	if ((EUID)); then
		"$@"
	else
		setpriv --bounding-set -dac_override,-dac_read_search "$@"
	fi
}

# damage TEXT flips a bit wherever the store holds it.
damage() {
	local file offset places

	places=$(grep -robaF -- "$1" store) || fail "the store does not hold '$1'"
	while IFS=: read -r file offset _; do
		flip "$file" "$offset"
	done <<<"$places"
}

case_damaged_revision() {
	local -x PMKV_URI=file:store
	local invoke=(invoke --plugin versioning "$pool" key)

	new_pool
	for text in 'the sound revision' 'the rotten revision'; do
		expect 0 adm "${invoke[@]}" 'versioning put' --create --detached --value - <<<"$text"
	done
	damage 'the rotten revision'
	refused 1 'revision 2 fails its checksum' "${invoke[@]}" 'versioning get'
	expect 0 adm "${invoke[@]}" 'versioning get -1'
	prints 'the sound revision\n'
}

case_damaged_values() {
	local -x PMKV_URI=file:store

	many_files tree 20
	printf '%0100d' 0 | sed s/^/rotten/ | tee tree/one >tree/two
	new_pool
	adm import "$pool" tree >/dev/null
	damage rotten

	refused 1 damaged get "$pool" one
	expect 1 adm check "$pool" --json
	holds '.ok == false and .keys == 20 and (.damaged_keys | map(.key) | sort) == ["one", "two"]'
	says "'one': the value is damaged"
	says "'two': the value is damaged"

	expect 1 adm export "$pool" copy --json
	holds '.keys == 20 and .failed == 2'
	diff -r -x one -x two tree copy
	[[ ! -e copy/one ]] || fail "a damaged value was exported"

	expect 1 adm dump "$pool"
	mv "$work/out" dump
	refused 1 truncated load rescued <dump
	says 'the 20 keys'

	adm put "$pool" one mended
	adm erase "$pool" two
	expect 0 adm check "$pool"
}

case_damaged_index() {
	local -x PMKV_URI=file:store

	many_files tree 20
	new_pool
	adm import "$pool" tree >/dev/null
	adm put "$pool" rotten v # short enough to lie in the index
	damage rotten
	expect 1 adm check "$pool" --json
	holds '.ok == false and .index_damaged'
	says 'keys may be missing'
	expect 1 adm export "$pool" copy
	expect 1 adm dump "$pool"
}

case_unreadable_files() {
	many_files tree/locked 1
	many_files tree 3
	chmod 0 tree/locked tree/1
	truncate -s 2147483649 tree/huge
	new_pool
	expect 1 as_mortal "$PMKVADM" import "$pool" tree --json
	holds '.keys == 2 and .failed == 3'
	says "'locked': not imported: Permission denied"
	says "'1': not imported: Permission denied"
	says "'huge': not imported: a value holds at most 2 GiB"

	refused 1 '2 GiB' put "$pool" k <tree/huge
	refused 1 'cannot read' put "$pool" k <tree
	refused 1 'cannot read' put "$pool" k <&-
	refused 1 "'missing'" import "$pool" missing
	refused 1 'Not a directory' import "$pool" tree/0
	refused 1 'Not a directory' export "$pool" tree/0
}

to_full_disk() {
	adm "$@" >/dev/full
}

to_closed_stream() {
	adm "$@" >&-
}

to_closed_pipe() {
	adm "$@" | true
}

case_output_fails() {
	local command

	new_pool
	adm put "$pool" small v
	noise 2000000 | adm put "$pool" big
	for command in "get $pool small" "get $pool big" "find $pool" "dump $pool" "check $pool" \
		'pool list' 'stats --json' --help; do
		# shellcheck disable=SC2086 # several words
		expect 1 to_full_disk $command
		says 'standard output: No space left'
	done
	expect 1 to_closed_stream dump "$pool"
	says 'standard output: Bad file'
	expect 1 to_closed_pipe get "$pool" big
	expect 0 to_closed_stream put "$pool" small w
	expect 0 adm check "$pool"
}

with_small_files() (
	ulimit -f 64
	adm "$@"
)

case_export_keeps_the_old_file_if_it_cannot_write() {
	serve tcp
	new_pool
	noise 100000 | adm put "$pool" big
	mkdir copy
	echo old >copy/big
	expect 1 with_small_files export "$pool" copy
	says "'big': not exported: File too large"
	same "$(ls -A copy) $(<copy/big)" 'big old'
	stop_serving
}

case_daemon_absent_busy_or_silent() {
	refused 1 absent -u shm:absent get p k
	serve shm
	expect 1 adm -u "file:$work/store" pool list
	kill -STOP "$daemon"
	expect 1 timeout 20 "$PMKVADM" stats --timeout 0.2
	kill -CONT "$daemon"
	stop_serving
}

run_cases
