#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# QEMU is killed under writes over verbs, and a new boot finds them all on the NVDIMM. Stores that
# were never flushed outlive the kill too: finding those is the power-loss simulator's job.
set -euo pipefail

self=$(realpath "$0")
uri=verbs://192.0.2.1

if (($#)); then # inside the guest: write|check LEDGER
	[[ $1 != write ]] || tools/pmkvadm/pmkvadm format --force /dev/dax0.0
	exec 3< <(exec daemon/pmkvd --data /dev/dax0.0 --listen $uri --insecure 2>&1)
	while read -r line <&3 && [[ $line != 'pmkvd: ready' ]]; do
		echo "$line"
	done
	status=0
	tests/guest/ledger "$1" $uri "$2" || status=$?
	kill $!
	exit $status
fi

scratch=$PWD
cd "$BUILD"
ledger=$(mktemp ledger.XXXXXX)
trap 'rm -f "$ledger"' EXIT
run=("${self%/boots/*}/run" --devdax "$scratch/nvdimm" --pidfile "$scratch/pid" "$self")

"${run[@]}" write "$ledger" 2>"$scratch/errors" &
writes=$((100 + RANDOM % 50))
until (($(stat -c %s "$ledger") >= writes)); do
	kill -0 $! || { cat "$scratch/errors" && exit 1; }
	sleep 0.05
done
kill -KILL "$(<"$scratch/pid")"
wait $! || true
"${run[@]}" check "$ledger"
