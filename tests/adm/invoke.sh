#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# pmkvadm invoke, with the shipped plugins.
#
#   invoke.sh file|shm|tcp
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

scheme=$1
plugins=(--plugin versioning --plugin passthru --param versioning.keep=2)
serve "$scheme" "${plugins[@]}"
invoke=(invoke)
[[ $scheme != file ]] || invoke+=("${plugins[@]}")

call() {
	adm "${invoke[@]}" "$pool" "$@"
}

case_responses() {
	new_pool
	adm put "$pool" key value
	expect 0 call key hello
	prints hello
	expect 0 call '' 'no key' --lines
	prints 'no key\n'
	expect 0 call key -0 --shared < <(printf 'a\0b\n')
	prints 'a\0b\n\0'
	expect 0 call key 'say "é"' --json
	holds '. == [{layer: 1, data: "say \"é\""}]'
	expect 0 call key $'\377' --json
	holds '. == [{layer: 1, data_base64: "/w=="}]'
	value_is key value

	noise 65536 >request
	noise 65536 | call key | cmp - request
	refused 1 'the limit is 65536' "${invoke[@]}" "$pool" key < <(noise 65537)
}

case_keys() {
	new_pool
	refused 3 '--create makes' "${invoke[@]}" "$pool" key x
	refused 3 'no pool' "${invoke[@]}" absent key x
	expect 0 call empty x --create
	value_is empty ''
	expect 0 call zeros x --create-size 3 --excl
	value_is zeros '\0\0\0'
	refused 1 exists "${invoke[@]}" "$pool" zeros x --excl
	refused 1 version "${invoke[@]}" "$pool" zeros x --if-version 1
	expect 0 call zeros x --if-version "$(adm stat "$pool" zeros --json | jq -r .version)"

	expect 0 call key x --value - <<<first
	expect 0 call key x --value - --create <<<second
	expect 0 call key x --value - --detached <<<third
	value_is key 'first\n'
	refused 1 'cannot read the value from absent' "${invoke[@]}" "$pool" key x --value absent
}

case_versioning() {
	new_pool
	noise 3000000 >large
	for file in /dev/null large - ; do
		expect 0 call key 'versioning put' --create --detached --value $file <<<small
	done
	# What was acknowledged outlives the daemon and its host.
	if [[ $daemon ]]; then
		kill -KILL "$daemon"
		wait "$daemon" 2>/dev/null || true
		serve "$scheme" "${plugins[@]}"
	fi
	same "$(call key 'versioning list' | cut -d' ' -f1,3 | xargs)" '2 3000000 3 6'
	call key 'versioning get -1' | cmp - large
	refused 3 'revision 1 is not kept' "${invoke[@]}" "$pool" key 'versioning get 1'
	refused 2 'comes put, get' "${invoke[@]}" "$pool" key 'versioning take'
	refused 1 'pool grow' "${invoke[@]}" "$pool" key 'versioning put' --detached --value - < <(noise 15000000)
	expect 0 adm check "$pool"
}

case_copies_do_not_lose_revisions_unasked() {
	new_pool
	adm put "$pool" plain value
	for _ in 1 2 3; do
		expect 0 call key 'versioning put' --create --detached --value - <<<text
	done
	expect 0 adm pool info "$pool" --json
	holds '.count == 2 and .allocations == 2'

	refused 1 "pool '$pool' (allocations: 2)" export "$pool" tree
	refused 1 'give --keys-only' export "$pool" tree
	[[ ! -e tree ]]
	expect 0 adm export "$pool" tree --keys-only
	same "$(cat tree/plain)" value

	# The cure that the message gives.
	adm dump "$pool" >whole.dump
	pool=$pool-copy
	expect 0 adm load "$pool" --json <whole.dump
	holds '.keys == 2'
	same "$(call key 'versioning get -1')" text
}

case_usage() {
	new_pool
	refused 2 'needs POOL KEY' invoke "$pool"
	refused 2 'needs --value' invoke "$pool" key x --detached
	refused 2 'needs --plugin' invoke "$pool" key x --param a=b
	refused 2 'only reads' invoke "$pool" key x --shared --create
	refused 2 'cannot create one' invoke "$pool" key x --if-version 1 --excl
	refused 2 'no key' invoke "$pool" '' x --create
	refused 2 'both the request and the value' invoke "$pool" key --value -
	refused 2 'at most 64 times' invoke "$pool" key x --param=a={1..65}
	if [[ $scheme == file ]]; then
		refused 1 'give --plugin NAME' invoke "$pool" '' x
		refused 1 'no plugin is named "absent"' invoke "$pool" '' x --plugin absent
	else
		refused 2 'give them to pmkvd' invoke "$pool" '' x --plugin passthru
	fi
}

run_cases
