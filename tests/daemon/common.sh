# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the daemon's tests share. They run in a scratch folder, with PMKVD and CLIENT set.
set -euo pipefail

scratch=$(mktemp -d)
checks=0 daemon=

# shellcheck disable=SC2046 # a word for each process
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
	echo "FAIL at line ${BASH_LINENO[-2]}: $*" >&2
	tail -n 20 err log >&2 2>/dev/null || true
	exit 1
}

# holds COMMAND...
holds() {
	"$@" || fail "$*"
	checks=$((checks + 1))
}

# says FILE TEXT
says() {
	holds grep -qF -- "$2" "$1"
}

# exits STATUS TEXT ARGUMENT... runs pmkvd to its end. TEXT, if any, is part of its log.
exits() {
	local status=0

	timeout 60 "$PMKVD" "${@:3}" >out 2>err || status=$?
	holds test "$status" = "$1"
	[[ -z $2 ]] || says err "$2"
	holds test -z "$(grep -v '^pmkvd: ' err)" # no sanitizer's report, and no line in two
}

# await PID FILE LINE waits until a living process has written LINE.
await() {
	local deadline=$((SECONDS + 60))

	until grep -qsxF -- "$3" "$2"; do
		kill -0 "$1" 2>/dev/null || fail "the process ended without saying '$3'"
		((SECONDS < deadline)) || fail "no '$3' in time"
		sleep 0.02
	done
}

# start ARGUMENT... leaves pmkvd serving, as $daemon.
start() {
	rm -f log
	"$PMKVD" "$@" 2>log &
	daemon=$!
	await "$daemon" log 'pmkvd: ready'
}

# stop SIGNAL
stop() {
	kill -"$1" "$daemon"
	holds wait "$daemon"
}

finish() {
	echo "$checks checks passed"
}
