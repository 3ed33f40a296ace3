#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# salvage and check, on the files of a pool whose daemon was killed.
# shellcheck disable=SC2317 # run_cases calls the cases
export TMPDIR=/var/tmp # on a disk, so that pools have journals
source "$(dirname "$0")/common.sh"

long=a-key-too-long-to-lie-in-the-index
mib=1048576

# The image has the first state, and the journal a batch for each later change.
prepare() {
	adm pool create p --size 2M
	for key in kept erased replaced; do
		adm put p "$key" old
	done
	noise 100000 | adm put p "$long"
	adm invoke p history 'versioning put' --plugin versioning --create --detached --value - <<<one >/dev/null
	cp -a "$work/store" "$work/closed"
	serve shm
	adm erase p erased
	adm put p replaced new
	adm put p late new
	kill -KILL "$daemon"
	wait "$daemon" 2>/dev/null || true
	daemon=''
	PMKV_URI=file:rescued
}

# fresh [closed]: a copy to damage
fresh() {
	rm -rf store
	cp -a "$work/${1:-store}" store
	image=$(echo store/*.pool) journal=${image%.pool}.journal
}

# wipe FILE FIRST COUNT, in blocks of 4 KiB
wipe() {
	dd if=/dev/zero of="$1" bs=4096 seek="$2" count="$3" conv=notrunc status=none
}

# salvages STATUS KEYS [OPTION] leaves the source as it was, and the messages for says.
salvages() {
	local before

	before=$(cksum store/* && stat -c %y store store/*)
	expect "$1" adm salvage p store "${@:3}"
	same "$(cksum store/* && stat -c %y store store/*)" "$before"
	rm -rf rescued
	adm load p <"$work/out" >/dev/null
	same "$(adm find p | xargs)" "$2"
}

salvages_all() {
	salvages 0 "$long history kept late replaced"
	same "$(adm get p replaced)" new
	adm get p "$long" | cmp - <(noise 100000)
	same "$(adm invoke p history 'versioning get' --plugin versioning)" one
}

case_sound() {
	fresh
	salvages_all
	expect 0 adm check p store --json
	holds '.ok and .keys == 5'
}

case_live_and_stopped_checks_agree() {
	local verdict='.keys == 4 and .damaged_keys == [{"key": "'$long'"}] and (.index_damaged | not)'

	fresh closed
	flip "$image" "$(grep -obaF -m1 9999 "$image" | sed -n '1s/:.*//p')"
	expect 1 adm check p store --json
	holds "$verdict"
	mv "$work/store" "$work/kept"
	mv store "$work/store"
	serve shm
	expect 1 adm check p --json
	holds "$verdict"
	refused 1 'in use' check p "$work/store"
	stop_serving
	rm -r "$work/store"
	mv "$work/kept" "$work/store"
	PMKV_URI=file:rescued
}

case_label_header_and_table() {
	local blocks

	for blocks in '0 1' '1 2' '4 1' '0 16' '496 16'; do
		fresh
		# shellcheck disable=SC2086 # two words
		wipe "$image" $blocks
		salvages_all
		expect 1 adm check p store --json
		holds '.index_damaged and .keys == 5'
	done
	fresh
	wipe "$image" 0 1
	refused 1 'pmkvadm salvage' -u file:store check p
}

case_journal_header() {
	fresh
	wipe "$journal" 0 1
	salvages_all
}

case_lost_batch() {
	fresh
	flip "$journal" $((4096 + 40)) # the erasure
	salvages 1 'late replaced'
	says "'erased': doubtful, and left out"
	says 'part of the journal is lost'
	same "$(adm get p replaced)" new
	salvages 1 "$long erased history kept late replaced" --force
}

case_lost_end_of_journal() {
	for at in 0 8 16 40; do
		fresh
		flip "$journal" $((3 * 4096 + at))
		salvages 1 ''
		says "'kept': doubtful"
	done
	fresh
	wipe "$journal" 0 8
	salvages 1 ''
	fresh
	rm "$journal"
	salvages 1 ''
}

case_a_closed_pool_needs_no_journal() {
	fresh closed
	rm "$journal"
	salvages 0 "$long erased history kept replaced"
}

case_truncation() {
	fresh closed
	truncate -s $((mib + 5)) "$image"
	salvages 1 'erased kept replaced'
	says "'history': lost"
	says '(1 certainly are)'
	truncate -s 0 "$image"
	salvages 1 ''
}

case_refusals() {
	fresh
	refused 3 'no pool is named' salvage other store
	refused 1 'directory of a store' salvage p missing
	[[ ! -e missing ]] || fail 'the directory was made'
	expect 1 flock store "$PMKVADM" salvage p store
	says 'in use'
}

prepare
run_cases
