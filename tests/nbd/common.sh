# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the tests of volumes add to those of pmkvadm. Each case has a pool of its own name.
# shellcheck source=../adm/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../adm/common.sh"

# nbdkit leaves its socket's folder behind when it refuses to start.
export TMPDIR=$work
pool='' nbdkit=(nbdkit)
# nbdkit itself is not sanitized, so the runtime must come first. It leaks a connection that ends
# while it is stopping; with stacks of two frames, only what it allocates itself is excused.
# Naming p11-kit delays its constructor: were it first, ASan would start within newlocale(), spoil
# the lock of the locale, and hang at exit.
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	echo 'leak:/bin/nbdkit' >"$work/leaks"
	nbdkit=(env "LD_PRELOAD=$SANITIZER_RUNTIME libp11-kit.so.0"
		"LSAN_OPTIONS=malloc_context_size=2:print_suppressions=0:suppressions=$work/leaks" nbdkit)
fi
declare -A servers=()

end_servers() {
	for server in "${servers[@]}"; do
		kill -KILL "$server" || true
		wait "$server" || true
	done 2>/dev/null
	tail -n 40 "$work"/*.nbdkit >&2 2>/dev/null || true
	clean_up
}
trap end_servers EXIT

# eventually COMMAND...
eventually() {
	local deadline=$((SECONDS + 60))

	until "$@"; do
		((SECONDS < deadline)) || fail "never true: $*"
		sleep 0.05
	done
}

# nbd SERVER [EXPORT] prints its URI.
nbd() {
	local name=${2:-}

	echo "nbd+unix:///${name//+/%2B}?socket=$work/$1.socket"
}

answers() {
	kill -0 "${servers[$1]}" 2>/dev/null || fail "nbdkit did not start"
	[[ -S $work/$1.socket ]] && nbdinfo --size "$(nbd "$1")" >/dev/null 2>&1
}

# attach SERVER PARAMETER... serves the volume v, unless another is given.
attach() {
	rm -f "$work/$1.socket"
	"${nbdkit[@]}" -f --exit-with-parent -U "$work/$1.socket" "$PLUGIN" uri="$PMKV_URI" \
		pool="$pool" volume=v "${@:2}" 2>"$work/$1.nbdkit" &
	servers[$1]=$!
	eventually answers "$1"
}

detach() {
	kill "${servers[$1]}"
	wait "${servers[$1]}" || fail "nbdkit exited with $?"
	unset "servers[$1]"
	rm "$work/$1.nbdkit"
}

crash() {
	kill -KILL "${servers[$1]}"
	wait "${servers[$1]}" 2>/dev/null || true
	unset "servers[$1]"
	rm "$work/$1.nbdkit"
}

# declines WORDS PARAMETER...: nbdkit says why, before it would go into the background.
declines() {
	expect 1 "${nbdkit[@]}" -U - --run true "$PLUGIN" uri="$PMKV_URI" pool="$pool" volume=v "${@:2}"
	says "$1"
}

# io SERVER COMMAND... runs qemu-io's commands.
io() {
	local command commands=()

	for command in "${@:2}"; do
		commands+=(-c "$command")
	done
	qemu-io -f raw -d unmap "${commands[@]}" "$(nbd "$1")" >&2
}

does() {
	expect 0 io "$@"
}

# shows FILE SERVER [EXPORT]
shows() {
	expect 0 qemu-img compare -f raw -F raw "$1" "$(nbd "${@:2}")"
}

now() {
	date -u +%FT%T.%NZ
}

# info FIELD
info() {
	adm volume info "$pool" v --json | jq -r ".$1"
}

# The keys and allocations that the pool holds.
contents() {
	adm pool info "$pool" --json | jq '.count + .allocations'
}

is_empty() {
	(($(contents) == 0))
}

new_pool_of() {
	adm pool create "$pool" --size "$1" --excl
}

kinds=(dedup=false history=1h dedup=true 'history=1h dedup=true')

# each_kind FUNCTION calls it with the parameters of each kind of volume, in a new pool.
each_kind() {
	local kind

	for kind in "${kinds[@]}"; do
		new_pool_of "${POOL_SIZE:-16M}"
		# shellcheck disable=SC2086 # one parameter or two
		"$1" $kind
		eventually adm pool delete "$pool" 2>/dev/null
	done
}
