#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# A tier on a daemon with access control, and one in a folder that is taken.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/../adm/common.sh"

case_credentials() {
	local age_out=("$AGE_OUT" file:hot "$PWD/folders" cdp.tier_pool=cold)

	adm access add rules archiver credentials=secret
	adm access grant rules archiver cold write
	serve tcp --access rules
	age_out+=("cdp.tier=$PMKV_URI")
	PMKV_URI=shm:$work/socket
	adm pool create cold --size 4M
	mkdir folders

	expect 1 "${age_out[@]}"
	says cdp.tier_credentials
	expect 1 "${age_out[@]}" cdp.tier_credentials=secret
	says 'credentials secret: cannot open it'
	same "$(adm find cold)" ''

	mv secret folders/hot*
	expect 0 "${age_out[@]}" cdp.tier_credentials=secret
	# Three runs have filled 12 quanta, and one is kept.
	same "$(adm find cold --prefix hot/v@ | wc -l)" 11
}

case_folder_in_use() {
	local age_out=("$AGE_OUT" file:hot "$PWD/folders" cdp.tier=directory) before

	mkdir folders
	expect 0 "${age_out[@]}"
	before=$(cksum folders/hot*/*)
	expect 1 flock folders/hot* "$AGE_OUT" file:other "${age_out[@]:2}"
	says 'give each store a directory of its own'
	same "$(cksum folders/hot*/*)" "$before"
}

run_cases
