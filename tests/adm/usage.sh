#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The command line, its help and its manual page.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

case_wrong_usage() {
	refused 2 'no command'
	refused 2 "'frob' is not a command" frob
	refused 2 'create, list' pool frob
	refused 2 'needs POOL KEY' get p
	refused 2 "'extra' is one argument too many" get p k extra
	refused 2 'needs --size' pool create p
	refused 2 '--size needs a value' pool create p --size
	refused 2 "'--frob' is not an option" stats --frob
	refused 2 "'-12' is not an option; put --" put p k -12
	refused 2 'get does not take --size' get p k --size 1M
	refused 2 'not both' find p --prefix a --regex b
	refused 2 'not both' put p k v --excl --if-version 1
	refused 2 ftp -u ftp://x stats
}

case_bad_values() {
	local text

	for text in '' 0 M -1M +1M 1.5G 64X 64MM 64Mi 64iB 64MiBs 0x10 3T 17179869185G 18446744073709551617; do
		refused 2 '--size takes' pool create p --size "$text"
	done
	for text in '' now 2026-01-31 2026-01-31T09:30:00 2026-02-30T00:00:00Z 2026-01-31T24:00:00Z \
		2026-01-31T09:30:00.Z 2026-01-31T09:30:00Zx; do
		refused 2 'RFC 3339' find p --since "$text"
	done
	for text in '' 0 -1 nan inf 5s; do
		refused 2 '--timeout takes' stats --timeout "$text"
	done
	for text in '' -1 1.7e18 18446744073709551616; do
		refused 2 '--if-version takes' erase p k --if-version "$text"
	done
	refused 2 'on or off' pool configure p --ordered maybe
}

case_sizes() {
	local text

	for text in 16M 16m 16MB 16mib '16 MiB' 016M 16384K 16777216 16777216B; do
		expect 0 adm pool create "$pool" --size "$text" --json
		holds '.size == 16777216'
		adm pool delete "$pool"
	done
}

case_options_go_anywhere() {
	expect 0 adm --json --size=16M pool -u file:here create --timeout 2.5 "$pool"
	holds '.count == 0'
	POSIXLY_CORRECT=1 expect 0 adm pool list --json -ufile:here
	holds 'length == 1'
	expect 0 adm -u file:here -- put "$pool" --help -
	expect 0 adm get "$pool" --uri file:here -- --help
	prints -
}

case_default_store() {
	PMKV_URI='' adm pool create at-home --size 16M
	PMKV_URI='' XDG_DATA_HOME=$PWD/data adm pool create in-data --size 16M
	expect 0 adm -u "file:$HOME/.local/share/pmkv" pool list --json
	holds 'map(.name) == ["at-home"]'
	expect 0 adm -u file:data/pmkv pool list --json
	holds 'map(.name) == ["in-data"]'
	PMKV_URI='' HOME='' refused 1 'no default store' pool list
}

case_help_and_manual_agree() {
	local command option commands manual

	manual=$(sed 's/\\-/-/g' "$source_root/man/pmkvadm.1")
	commands=$(adm --help | sed -nE 's/^  ((pool |access |volume |cluster )?[a-z]+) .*/\1/p')
	grep -qx 'pool create' <<<"$commands" || fail "the help lists no commands"
	while read -r command; do
		# shellcheck disable=SC2086 # one word or two
		expect 0 adm $command --help
		grep -q "^Usage: .* $command" "$work/out" || fail "no help for $command"
		grep -qE "^\.SS \"?$command\b" <<<"$manual" || fail "the manual lacks $command"
		while read -r option; do
			grep -qF -- "$option" <<<"$manual" || fail "the manual lacks $option"
		done < <(grep -oE -- '--[a-z-]+' "$work/out")
	done <<<"$commands"
	[[ $(adm --version) =~ ^pmkvadm\ [0-9]+\.[0-9]+\.[0-9]+$ ]] || fail "no version"
}

run_cases
