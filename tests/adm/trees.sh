#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# import, export, dump and load, over the scheme given.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

make_tree() {
	many_files tree/many 600 # more than a batch
	mkdir -p tree/a/b/c 'tree/ -x' tree/.hidden
	: >tree/a/empty
	noise 9000000 >tree/a/b/c/big # more than a batch's bytes
	echo 1 >'tree/ -x/...'
	echo 2 >tree/$'.hidden/new\nline\xff'
	echo 3 >"tree/$(printf %0255d 0)"
}

case_round_trip() {
	make_tree
	ln -s /etc tree/folder-link
	ln -s a/empty tree/file-link
	mkfifo tree/fifo
	adm pool create "$pool" --size 32M
	expect 0 adm import "$pool" tree/ --json
	holds '.keys == 605 and .skipped == 3 and .failed == 0'
	[[ ! -s $work/err ]] || fail "import wrote to standard error, which is no terminal"
	value_is many/7 'file 7\n'
	rm tree/{folder-link,file-link,fifo}

	adm dump "$pool" >backup
	expect 0 adm load loaded --json <backup
	holds '.keys == 605'
	expect 0 adm pool info loaded --json
	holds '.size == 33554432 and .count == 605'
	expect 0 adm export loaded new/copy --json
	holds '.keys == 605 and .failed == 0'
	diff -r tree new/copy
}

case_full_pool() {
	mkdir tree
	noise 20000000 >tree/big
	new_pool
	adm put "$pool" big old
	refused 1 "pmkvadm pool grow '$pool' --size 32M" import "$pool" tree
	says "'big'"
	refused 1 'pool grow' put "$pool" big <tree/big
	value_is big old
	adm pool grow "$pool" --size 48M
	expect 0 adm import "$pool" tree
	adm get "$pool" big | cmp - tree/big
}

case_export_stays_inside() {
	local key bad=(../escape a/../../escape "$PWD/outside/absolute" ./dot a/./b a//b trailing/ . ..
		folder-link/new file-link is-folder is-file/below "long/$(printf %0256d 0)")

	mkdir -p outside copy/is-folder
	echo precious | tee outside/{hard,soft} copy/is-file >/dev/null
	chmod 600 outside/hard
	ln outside/hard copy/hard-link
	ln -s ../outside/soft copy/file-link
	ln -s ../outside copy/folder-link

	"$FORGE" 1 0 1 p =16777216,1 2 nul%byte v 3 '' =1 | adm load "$pool" >/dev/null
	for key in "${bad[@]}" hard-link good/..name both both/ways; do
		adm put "$pool" "$key" new
	done
	expect 1 adm export "$pool" copy --json
	holds ".keys == 3 and .failed == ${#bad[@]} + 2"
	for key in "${bad[@]}" 'nul\0byte'; do
		says "'$key': not exported"
	done

	same "$(echo *)" 'copy outside'
	same "$(echo outside/*)" 'outside/hard outside/soft'
	same "$(cat outside/* copy/is-file | uniq)" precious
	same "$(cat copy/hard-link copy/good/..name)" newnew
	same "$(stat -c %a copy/hard-link)" 600
	same "$(ls -A copy)" "$(printf '%s\n' both file-link folder-link good hard-link is-file is-folder)"
}

case_paths_beyond_path_max() {
	local key

	key=$(printf '%0200d/' {1..30})leaf
	new_pool
	adm put "$pool" "$key" deep
	expect 0 adm export "$pool" copy
	adm erase "$pool" "$key"
	expect 0 adm import "$pool" copy
	value_is "$key" deep
}

serve "$1"
run_cases
