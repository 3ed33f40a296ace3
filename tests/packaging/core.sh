#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Builds a copy of the tree with no optional part, installs it under a private prefix, deletes the
# copy, and uses what is left.
# shellcheck source=../adm/common.sh
source "$(dirname "$0")/../adm/common.sh"

prefix=$work/prefix
PMKVADM=$prefix/bin/pmkvadm PMKVD=$prefix/bin/pmkvd
PATH=$prefix/bin:$PATH
unset LD_LIBRARY_PATH

mkdir "$work/source"
cp -a "$source_root"/{meson*,daemon,include,kmod,lib,man,packaging,provider,tools} "$work/source"
expect 0 meson setup --prefix "$prefix" --buildtype plain --auto-features disabled \
	"$work/source/build" "$work/source"
meson install --quiet -C "$work/source/build" >"$work/err" 2>&1 || fail "the core does not build"
rm -r "$work/source"

case_no_optional_library_is_loaded() {
	expect 0 ldd "$PMKVD" "$PMKVADM"
	grep -qF "=> $prefix/" "$work/out" || fail "the installed library is not the one loaded"
	! grep -E 'verbs|rdma|curl|not found' "$work/out" || fail "these should not be needed"
}

case_a_missing_part_is_named() {
	refused 1 -Dverbs=enabled -u verbs://127.0.0.1 stats
	expect 1 "$PMKVD" --data data --listen verbs://127.0.0.1 --insecure
	says -Dverbs=enabled
}

case_plugins_are_found() {
	new_pool
	expect 0 adm invoke --plugin passthru --create "$pool" key embedded
	prints embedded
	serve shm --plugin passthru
	expect 0 adm invoke "$pool" key served
	prints served
	stop_serving
}

case_systemd_accepts_the_unit() {
	expect 0 systemd-analyze verify --man=no "$prefix/lib/systemd/system/pmkvd.service"
	! grep pmkvd "$work/err" || fail "systemd has doubts"
	expect 0 "$PMKVD" --config "$prefix/share/pmkv/pmkvd.conf" --check
}

# completes LINE OFFER...
completes() {
	# shellcheck disable=SC2034 # the completion reads them
	local COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS COMP_CWORD COMPREPLY

	read -ra COMP_WORDS <<<"$1"
	[[ $1 != *' ' ]] || COMP_WORDS+=('')
	# shellcheck disable=SC2034
	COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
	set +e
	_pmkv "${COMP_WORDS[0]}"
	set -e
	same "${COMPREPLY[*]}" "${*:2}"
}

case_completion() {
	# shellcheck source=/dev/null
	source "$prefix/share/bash-completion/completions/pmkvadm"
	completes 'pmkvadm e' erase export
	completes 'pmkvadm --timeout 3 pool c' configure create
	completes 'pmkvadm --json pool create a --ex' --expected-count --excl
	completes 'pmkvadm --timeout '
	completes 'pmkvd --c' --core --config --check
	completes 'pmkv-bench c' compare
	completes "pmkvadm -u file:untouched get "
	[[ ! -e untouched ]] || fail "completion made a store"

	serve shm
	# shellcheck disable=SC2016 # the name must stay text
	adm pool create 'a $(b)' --size 4M
	# shellcheck disable=SC2016
	completes 'pmkvadm get a' 'a\ \$\(b\)'
	# shellcheck disable=SC2016
	completes 'pmkvadm pool info a' 'a\ \$\(b\)'
	completes 'pmkvadm get a a'
	completes 'pmkvadm pool create a'
	stop_serving
}

run_cases
