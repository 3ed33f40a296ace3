#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The dump format, and what load does with input that is not a sound dump.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

pool_record=(1 p '=16777216,2')
# The preamble has 24 bytes, the pool record 49, each pair 36 and the end record 40.
first_pair=73 second_pair=109 end_record=145 dump_bytes=185

small_dump() {
	"$FORGE" 1 0 "${pool_record[@]}" 2 a one 2 b two 3 '' =2
}

# part FILE FROM TO
part() {
	dd if="$1" bs=1 skip="$2" count=$(($3 - $2)) status=none
}

# Whatever was stored is what was dumped, and is all that lay before OFFSET.
stored_up_to() {
	local keys=''

	(($1 < second_pair)) || keys+='a\n'
	(($1 < end_record)) || keys+='b\n'
	expect 0 adm find "$pool"
	prints "$keys"
	[[ $keys != a* ]] || value_is a one
	[[ $keys != *b* ]] || value_is b two
}

case_format_is_as_documented() {
	adm pool create p --size 16M
	adm put p key value
	"$FORGE" 1 0 1 p =16777216,1 2 key value 3 '' =1 >forged
	adm dump p | cmp - forged
	adm erase p key
	"$FORGE" 1 0 1 p =16777216,0 3 '' =0 >forged
	adm dump p | cmp - forged
}

case_load_merges() {
	adm pool create "$pool" --size 24M
	adm put "$pool" a old
	adm put "$pool" c kept
	expect 0 adm load "$pool" < <(small_dump)
	value_is a one
	value_is c kept
	expect 0 adm pool info "$pool" --json
	holds '.size == 25165824 and .count == 3'
}

case_only_a_new_pool_is_grown() {
	local value records=()

	value=$(printf %100000s end)
	for key in {1..12}; do
		records+=(2 "$key" "$value")
	done
	"$FORGE" 1 0 1 p =1048576,12 "${records[@]}" 3 '' =12 >dump
	expect 0 adm load grown --json <dump
	holds '.keys == 12'
	expect 0 adm check grown --json
	holds '.bytes == 1200000'

	adm pool create "$pool" --size 1M
	refused 1 'pool grow' load "$pool" <dump
}

# A byte in each field of the preamble and the pool record, of the second pair and of the end.
fields=(9 13 17 24 28 39 40 48 50 65 109 113 124 125 133 134 144 145 170 184)

# The dump stalls on its pipe, long before its end, while every key changes.
case_writers_go_on() {
	local dumper key

	serve tcp
	new_pool
	for key in {1..12}; do
		noise $((300000 + key)) | adm put "$pool" "$key"
	done
	adm export "$pool" before >/dev/null
	mkfifo pipe
	adm dump "$pool" >pipe &
	dumper=$!
	{
		dd bs=1 count=1000 status=none
		for key in {1..12..2}; do
			adm put "$pool" "$key" later
			adm erase "$pool" $((key + 1))
			adm put "$pool" "new$key" later
		done
		expect 0 adm check "$pool"
		cat
	} <pipe >dump
	wait "$dumper"
	adm load instant <dump >/dev/null
	adm export instant after >/dev/null
	diff -r before after
	value_is 1 later
	stop_serving
}

case_truncation() {
	small_dump >dump
	new_pool
	for at in "${fields[@]}"; do
		refused 1 truncated load "$pool" < <(head -c "$at" dump)
		stored_up_to "$at"
	done
}

case_flipped_bits() {
	new_pool
	for at in "${fields[@]}"; do
		small_dump >dump
		flip dump "$at"
		refused 1 damaged load "$pool" <dump
		stored_up_to "$at"
	done
}

case_moved_records() {
	small_dump >dump
	part dump 0 $first_pair >start
	part dump $first_pair $second_pair >a
	part dump $second_pair $end_record >b
	part dump $end_record $dump_bytes >end
	refused 1 "record at byte $first_pair" load "$pool" < <(cat start b a end)
	stored_up_to $first_pair
	refused 1 "record at byte $second_pair" load "$pool" < <(cat start a a b end)
	refused 1 "record at byte $second_pair" load "$pool" < <(cat start a end)
	stored_up_to $second_pair
	refused 1 'more input follows' load "$pool" < <(cat dump dump)
	expect 0 adm load "$pool" < <(cat start a b end)
}

case_foreign_input() {
	refused 1 empty load "$pool" </dev/null
	refused 1 'not a pmkv dump' load "$pool" <<<hi
	refused 1 'not a pmkv dump' load "$pool" </dev/zero
	refused 1 'not a pmkv dump' load "$pool" < <(small_dump | gzip)
	refused 1 'cannot read' load "$pool" <.
	refused 1 'cannot read' load "$pool" <&-
	expect 3 adm pool info "$pool"
}

forged() {
	"$FORGE" "${@:2}" >dump
	refused 1 "$1" load "$pool" <dump
}

case_sound_checksums_on_wrong_records() {
	forged newer 2 0 "${pool_record[@]}"
	forged newer 1 4 "${pool_record[@]}"
	forged 'start with a pool' 1 0 2 a one
	forged 'too short' 1 0 1 p =16777216
	expect 3 adm pool info "$pool"
	forged 'type 9' 1 0 "${pool_record[@]}" 9 k v
	forged 'second pool' 1 0 "${pool_record[@]}" "${pool_record[@]}"
	forged 'empty key' 1 0 "${pool_record[@]}" 2 '' v
	forged 'does not count' 1 0 "${pool_record[@]}" 3 '' =1
	# Pieces of plain values: a last one too soon, a middle one first, an end that is not last.
	forged 'out of order' 1 0 "${pool_record[@]}" 4 a =4,0,9,0
	forged 'out of order' 1 0 "${pool_record[@]}" 4 a =0,0,9,5
	forged 'out of order' 1 0 "${pool_record[@]}" 4 a =0,0,0,0
	forged 'empty key' 1 0 "${pool_record[@]}" 4 '' =4,0,0,0
	forged limits 1 0 "${pool_record[@]}" 2 k +0xffffffffffffffff
	forged limits 1 0 "${pool_record[@]}" 2 "$(printf %65537s k)" v
	stored_up_to 0
}

# Only the sanitized run has the cap.
case_a_claimed_length_takes_no_memory() {
	local -x ASAN_OPTIONS=${ASAN_OPTIONS:-}:max_allocation_size_mb=256

	forged truncated 1 0 "${pool_record[@]}" 2 k +0x80000000
	forged truncated 1 0 "${pool_record[@]}" 4 a =0,0,0x80000000,0
}

case_a_long_pair_record_is_loaded() {
	local value

	value=$(printf %100000s v)
	"$FORGE" 1 0 "${pool_record[@]}" 2 a "$value" 3 '' =1 >dump
	expect 0 adm load "$pool" <dump
	expect 0 adm get "$pool" a
	prints "$value"
}

case_later_additions_are_passed_over() {
	"$FORGE" 1 0 1 p =16777216,2,77 2 a one 0x80000009 k v 2 b two 3 '' =2,77 >dump
	expect 0 adm load "$pool" <dump
	stored_up_to $dump_bytes
}

run_cases
