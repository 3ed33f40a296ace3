#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Each kind of volume gives back what was written, over the scheme that is given.
# shellcheck disable=SC2317 # run_cases calls the cases
source "$(dirname "$0")/common.sh"

# agrees history|none PARAMETER...
agrees() {
	new_pool_of 48M
	attach a size=$((2 * 1024 * 1024 + 512)) "${@:2}"
	"$MODEL" "$work/a.socket" "${SEED:-${#pool}}" "$1" >image
	crash a
	attach a
	shows image a
	detach a
	adm volume delete "$pool" v
	eventually is_empty
	adm pool delete "$pool"
}

case_plain() {
	agrees none
}

case_history() {
	agrees history history=7d
}

case_dedup() {
	agrees none dedup=true
}

case_dedup_with_history() {
	agrees history dedup=true history=1h
}

serve "$1" --plugin cdp --plugin dedup
run_cases
