# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What record and releases.sh share. Both take the build folder first.
build=$(realpath -e "${1:?give the build folder}")
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
export TMPDIR=/dev/shm PMKVADM=$build/tools/pmkvadm/pmkvadm PMKVD=$build/daemon/pmkvd
# shellcheck source=../adm/common.sh
source "$here/../adm/common.sh"
PATH=$build/tests/compat:$PATH
umask 077

disk=$(mktemp -d -p /var/tmp)
trap 'clean_up; rm -rf "$disk"' EXIT

# await COMMAND..., for as long as $daemon lives
await() {
	local deadline=$((SECONDS + 60))

	until "$@"; do
		kill -0 "$daemon" || fail "it ended before this was true: $*"
		((SECONDS < deadline)) || fail "never true: $*"
		sleep 0.01
	done
}

# Serves the current folder as its pmkvd.conf says, to the principal of its credentials.
start() {
	: >"$work/daemon.log"
	"$PMKVD" --config pmkvd.conf 2>"$work/daemon.log" &
	daemon=$!
	await grep -q 'pmkvd: ready' "$work/daemon.log"
	export PMKV_URI=shm:socket PMKV_CREDENTIALS=credentials.json
}

stop() {
	stop_serving
	unset PMKV_CREDENTIALS
}

show() {
	contents show folders/*/*.cdp
}

# converse record|replay [CLIENT], with a new daemon
converse() {
	rm -rf "$work/store"
	serve tcp --plugin versioning --plugin cdp --plugin dedup
	transcript "$1" "${PMKV_URI##*:}" "${@:2}" || fail "cannot $1 the conversation"
	stop
}

start_cluster() {
	rm -f "$work/started"
	"$PMKVADM" cluster try cluster --json >"$work/started" 2>"$work/daemon.log" &
	daemon=$!
	await test -s "$work/started"
	PMKV_URI=$(jq -r .uri "$work/started")
}

in_etcd() {
	etcdctl --endpoints "${PMKV_URI#etcd://}" "$@"
}

show_cluster() {
	local key

	adm find spread --json | jq -r '.[] | "\(.key) has version \(.version)"'
	for key in $(adm find spread); do
		echo "$key is $(adm get spread "$key")"
	done
}

# fields COMMAND... names each field of its report, with its type.
fields() {
	adm "$@" --json | jq -er --arg in "${*:1:2}" 'paths as $path | getpath($path) |
		"\($in): .\($path | map(if type == "number" then "[]" else . end) | join(".")) \(type)"'
}

# values NAME: each value in the JSON on standard input
values() {
	jq -r --arg in "$1" 'tostream | select(length == 2) | "\($in): .\(.[0] | join(".")) = \(.[1] | tojson)"'
}

# What scripts and dashboards rely on. It changes the store that is being served.
names() {
	local file instant

	fields pool create other --size 1M
	fields pool grow other --size 2M
	fields pool configure other --ordered on
	fields pool list
	fields pool info main
	fields put other key value
	fields put other $'\xff' value
	fields stat other key
	fields find other
	fields invoke main versioning/key --shared 'versioning read 0 0'
	fields export other tree
	fields import other tree
	adm dump other | fields load other
	fields check main
	fields stats
	fields devices | grep ' array$'
	fields top 0.01 1 | sed -E 's/_us (null|number)$/_us/'
	fields volume list main
	fields volume info main both
	fields volume chart main both
	instant=$(adm volume info main both --json | jq -r .changed)
	fields volume restore main both "$instant"
	fields volume keep main both 5200w
	adm access list access.json --json | values access.json
	adm metrics | sed -nE '/^[a-z]/ { s/="[^"]*"//g; s/ .*//; s/^/series /p }; s/^# TYPE /metric /p'
	for file in *.conf; do
		"$PMKVD" --config "$file" --check 2>/dev/null | values "$file"
	done
	"$PMKVD" --help | grep -oE -- '--[a-z-]+' | sed 's/^/pmkvd /'
}

cluster_names() {
	fields pool list
	fields pool info spread
	fields cluster status
	fields cluster status spread
	fields cluster verify
}
