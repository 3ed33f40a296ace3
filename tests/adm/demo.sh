#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# tools/demo, with the programs of this build.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

case_small_tree() {
	many_files 'my tree/sub' 30
	noise 1000000 >'my tree/big'
	: >'my tree/empty'
	ln -s big 'my tree/link'
	mkdir scratch
	TMPDIR=scratch expect 0 "$source_root/tools/demo" 'my tree'
	grep -q 'kill -KILL' "$work/out" || fail "the daemon was not killed"
	grep -q 'The export is identical: 32 files' "$work/out" || fail "no verdict"
	same "$(ls -A scratch)" ''
}

case_sees_a_difference() {
	mkdir -p scratch tree faulty/tools/pmkvadm
	echo right >tree/file
	ln -s "$PMKV_BUILD/daemon" faulty/daemon
	cat >faulty/tools/pmkvadm/pmkvadm <<-'END'
		#!/bin/bash
		"$PMKVADM" "$@" || exit
		[[ $1 != export ]] || echo wrong >"$3/file"
	END
	chmod +x faulty/tools/pmkvadm/pmkvadm
	TMPDIR=scratch PMKV_BUILD=faulty expect 1 "$source_root/tools/demo" tree
	says 'the export differs'
	same "$(ls -A scratch)" ''
}

case_bad_folder() {
	expect 1 "$source_root/tools/demo" missing
	says 'not a folder'
	TMPDIR=. expect 1 "$source_root/tools/demo" .
	says 'set TMPDIR'
	expect 2 "$source_root/tools/demo" one two
}

run_cases
