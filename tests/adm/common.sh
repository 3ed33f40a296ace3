# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Sourced by each test. A case is a function named case_*, and runs in an empty folder of its own.
set -euo pipefail
export LC_ALL=C

# shellcheck disable=SC2034 # for the tests
source_root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp -d)
daemon=''
export HOME=$work/home PMKV_URI=file:$work/store
unset XDG_DATA_HOME PMKV_CREDENTIALS

clean_up() {
	if [[ $daemon ]]; then
		kill -KILL "$daemon" || true
		wait "$daemon" || true
	fi 2>/dev/null
	chmod -R u+rwX "$work"
	rm -rf "$work"
}
trap clean_up EXIT

fail() {
	local frame=0

	echo "FAILED: $*"
	while caller $((frame++)); do :; done
	tail -n 20 "$work"/{err,daemon.log} 2>/dev/null || true
	exit 1
} >&2

adm() {
	"$PMKVADM" "$@"
}

# expect STATUS COMMAND... keeps the output for prints, says and holds.
expect() {
	local status=0

	"${@:2}" >"$work/out" 2>"$work/err" || status=$?
	((status == $1)) || fail "'${*:2}' exited with $status, not $1"
}

# refused STATUS WORDS ARGUMENT...: pmkvadm fails, says why, and prints nothing.
refused() {
	expect "$1" adm "${@:3}"
	says "$2"
	prints ''
}

# prints BYTES, with printf's escapes
prints() {
	printf '%b' "$1" | cmp -s - "$work/out" || fail "printed '$(cat -v "$work/out")', not '$1'"
}

says() {
	grep -qF -- "$1" "$work/err" || fail "the message lacks '$1'"
}

# holds JQ-CONDITION
holds() {
	[[ $(jq "$1" "$work/out") == true ]] || fail "$1 is not true of $(<"$work/out")"
}

same() {
	[[ $1 == "$2" ]] || fail "got '$1', not '$2'"
}

value_is() {
	expect 0 adm get -- "$pool" "$1"
	prints "$2"
}

new_pool() {
	adm pool create "$pool" --size 16M --excl
}

# noise BYTES: the same each time, and different in each block
noise() {
	head -c "$1" < <(seq 99999999 | tr '12\n' '\0\377\r')
}

# many_files DIR COUNT
many_files() {
	mkdir -p "$1"
	for ((i = 0; i < $2; i++)); do
		echo "file $i" >"$1/$i"
	done
}

# flip FILE OFFSET
flip() {
	local byte

	byte=$(od -An -tu1 -j "$2" -N 1 "$1")
	printf '%b' "\\0$(printf %o $((byte ^ 16)))" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

# serve SCHEME [OPTION]... points PMKV_URI at a new daemon. With "file" there is none.
serve() {
	[[ $1 != file ]] || return 0
	# Another program may have the port, so the daemon must be ours: it also has our socket.
	for _ in 1 2 3 4 5; do
		local socket=shm:$work/socket port=tcp://127.0.0.1:$((20000 + SRANDOM % 10000))

		"$PMKVD" --data "$work/store" --listen "$port" --listen "$socket" "${@:2}" 2>"$work/daemon.log" &
		daemon=$!
		while kill -0 "$daemon" 2>/dev/null; do
			if adm -u "$socket" stats >/dev/null 2>&1; then
				[[ $1 == tcp ]] && PMKV_URI=$port || PMKV_URI=$socket
				return
			fi
			sleep 0.02
		done
	done
	fail "pmkvd did not start"
}

stop_serving() {
	[[ $daemon ]] || return 0
	kill "$daemon"
	wait "$daemon" || fail "pmkvd exited with $?"
	daemon='' PMKV_URI=file:$work/store
}

run_cases() {
	for pool in $(compgen -A function case_); do
		mkdir "$work/$pool"
		cd "$work/$pool"
		"$pool"
		echo "ok $pool"
	done
	stop_serving
}
