#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# What changes when a person is watching.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

# on_terminal SHELL-COMMAND, with the screen's bytes as its output
on_terminal() {
	SHELL=$BASH script --quiet --return --command "$1" /dev/null </dev/null
}

case_keys_are_escaped() {
	local key

	new_pool
	for key in $'a\e[2J\n\\' 'b é' $'c\xff\x9b' $'d\xc2\x9b'; do
		adm put "$pool" "$key" v
	done
	expect 0 on_terminal "${PMKVADM@Q} find $pool"
	same "$(tr -d '\r' <"$work/out")" 'a\033[2J\n\\
b é
c\377\233
d\233'
	refused 3 "'\\033]0;x\\a': no such key" get "$pool" $'\e]0;x\a'
}

case_dumps_keep_off_it() {
	new_pool
	expect 2 on_terminal "${PMKVADM@Q} dump $pool"
	expect 2 on_terminal "${PMKVADM@Q} load $pool"
}

case_progress() {
	many_files tree 1000
	new_pool
	adm import "$pool" tree >/dev/null
	adm dump "$pool" >backup
	# The pool appears once load is under way; then the pause makes the work long.
	cat >slowly <<-'END'
		head -c 1000 backup
		until "$PMKVADM" pool info "$1" &>/dev/null; do sleep 0.02; done
		sleep 0.3
		tail -c +1001 backup
	END
	serve shm
	expect 0 on_terminal "stty cols 60; bash slowly watched | ${PMKVADM@Q} load watched >report"
	tr '\r' '\n' <"$work/out" >lines
	grep -qE '^load \[[#.]+\] +[0-9]+% +[0-9]+ keys' lines || fail "no bar in: $(<lines)"
	(($(wc -L <lines) < 60)) || fail "the bar is wider than the terminal"
	[[ $(tail -n 1 lines) =~ ^\ +$ ]] || fail "the bar was left on the screen"
	grep -qE '^keys +1000$' report || fail "no report"

	expect 0 adm load unwatched < <(bash slowly unwatched)
	[[ ! -s $work/err ]] || fail "a bar was drawn with no terminal"
	stop_serving
}

run_cases
