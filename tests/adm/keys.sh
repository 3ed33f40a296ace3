#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Pools and keys, over the scheme given.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

case_pool_life() {
	expect 0 adm pool create "$pool" --size 16M --expected-count 1000
	prints ''
	adm put "$pool" k v
	expect 0 adm pool info "$pool" --json
	holds ".name == \"$pool\" and .size == 16777216 and .count == 1 and .damaged == false"
	holds '.used > 0 and .used < .size and (.durability | IN("power", "process"))'
	expect 0 adm pool info "$pool"
	grep -qE '^size +16777216 \(16 MiB\)$' "$work/out" || fail "no size in the table"

	refused 1 exists pool create "$pool" --size 32M --excl
	expect 0 adm pool create "$pool" --size 32M --json
	says 'left as it is'
	holds '.size == 16777216 and .count == 1'

	expect 0 adm pool grow "$pool" --size 24m --json
	holds '.size == 25165824'
	expect 1 adm pool grow "$pool" --size 16M
	expect 0 adm pool list --json
	holds "any(. == {name: \"$pool\", size: 25165824})"
	expect 0 adm pool configure "$pool" --ordered on --json
	holds .ordered
	expect 0 adm pool configure "$pool" --ordered OFF --json
	holds '.ordered == false'

	adm pool delete "$pool"
	expect 0 adm pool list --json
	holds "all(.name != \"$pool\")"
}

case_no_such_pool() {
	local command

	for command in 'pool info x' 'pool delete x' 'pool grow x --size 1G' 'put x k v' 'get x k' \
		'erase x k' 'stat x k' 'swap x a b' 'find x' 'import x .' 'export x new' 'dump x' 'check x'; do
		# shellcheck disable=SC2086 # several words
		refused 3 "no pool is named 'x'" $command
	done
	[[ ! -e new ]] || fail "export made a folder for a missing pool"
}

case_values() {
	new_pool
	adm put "$pool" text hello
	value_is text hello
	adm put "$pool" text '' <<<'not this'
	value_is text ''
	printf 'a\0b\r\n' | adm put "$pool" bytes
	value_is bytes 'a\0b\r\n'
	adm put "$pool" -- -k --json
	value_is -k --json

	noise 3000001 | tee big | adm put "$pool" big
	adm get "$pool" big | cmp - big
	adm get "$pool" big | adm put "$pool" again
	adm get "$pool" again | cmp - big

	adm erase "$pool" big
	refused 3 'no such key' get "$pool" big
	refused 3 'no such key' erase "$pool" big
	refused 3 'no such key' stat "$pool" big
	refused 2 key put "$pool" '' v
	refused 1 key put "$pool" "$(printf %65537s k)" v
	expect 0 adm check "$pool" --json
	holds '.ok and .keys == 4 and .bytes == 3000012 and .damaged_keys == []'
}

case_conditions() {
	local first second

	new_pool
	first=$(adm put "$pool" k one --excl --json | jq -r .version)
	refused 1 exists put "$pool" k two --excl
	expect 0 adm stat "$pool" k --json
	holds ".key == \"k\" and .size == 3 and .version == \"$first\""
	same "$(date -d "$(jq -r .written "$work/out")" +%s%N)" "$first"

	second=$(adm put "$pool" k two --if-version "$first" --json | jq -r .version)
	((second > first)) || fail "the version did not rise"
	refused 1 'not at version' put "$pool" k three --if-version "$first"
	refused 1 'not at version' erase "$pool" k --if-version "$first"
	value_is k two
	adm erase "$pool" k --if-version "$second"
	refused 3 'no such key' put "$pool" k four --if-version "$second"
}

case_swap() {
	new_pool
	adm put "$pool" a 1
	adm put "$pool" b 22
	adm swap "$pool" a b
	refused 3 'both keys' swap "$pool" a c
	value_is a 22
	value_is b 1
}

finds() {
	expect 0 adm find "$pool" "${@:2}"
	prints "$1"
}

case_find() {
	local key

	new_pool
	finds '[]\n' --json
	for key in b ab $'\xff\x1b' a é $'x\ny' B; do
		adm put "$pool" "$key" v
	done
	finds 'B\na\nab\nb\nx\ny\né\n\xff\x1b\n'
	finds 'a\0ab\0' --prefix a -0
	finds 'ab\nb\n' --regex 'b$'
	finds 'a\n' --exact a
	finds '' --exact c
	refused 2 pattern find "$pool" --regex '('
	expect 0 adm find "$pool" --json
	holds 'map(.key) == ["B", "a", "ab", "b", "x\ny", "é", null] and .[6].key_base64 == "/xs="'

	adm find "$pool" -0 | xargs -0 -n 1 "$PMKVADM" erase "$pool" --
	finds ''
}

case_find_by_time() {
	local version

	new_pool
	adm put "$pool" 1 v
	version=$(adm put "$pool" 2 v --json | jq -r .version)
	adm put "$pool" 3 v
	at() {
		TZ=$1 date -d "@${2::-9}.${2: -9}" --rfc-3339=ns
	}
	finds '2\n3\n' --since "$(at UTC "$version")"
	finds '3\n' --since "$(at EAST-5:30 $((version + 1)))"
	finds '1\n2\n' --until "$(at WEST+8 "$version")"
	finds '1\n' --until "$(at UTC $((version - 1)))"
	finds '' --until 1970-01-01T00:00:00Z
	finds '' --since 9999-12-31T23:59:59Z
	finds '1\n2\n3\n' --since 1900-01-01t00:00:00z --until 9999-12-31T23:59:60+01:00
}

case_stats() {
	local before

	new_pool
	before=$(adm stats --json | jq .puts)
	adm put "$pool" k v
	expect 0 adm stats --json
	# An embedded shard starts afresh with each command.
	holds ".clients >= 1 and .puts == $([[ $daemon ]] && echo $((before + 1)) || echo 0)"
}

serve "$1"
run_cases
