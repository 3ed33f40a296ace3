#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The daemon's flags and keys for plugins: what each becomes, or how it is refused.
# shellcheck source=../daemon/common.sh
. "$(dirname "$0")/../daemon/common.sh"

# gives FILTER JSON ARGUMENT...: the result, through jq's FILTER, is JSON; and is a fixed point.
gives() {
	exits 0 '' --check "${@:3}"
	holds jq -e --argjson expected "$2" "($1) == \$expected" out >/dev/null
	"$PMKVD" --check --config out >again 2>/dev/null
	holds cmp out again
}

one=(--data d --listen shm:s)

# shard KEYS
shard() {
	echo "{\"shards\": [{\"data\": \"d\", \"listen\": [\"shm:s\"], \"ado_plugins\": [\"passthru\"], $1}]}"
}

gives '.shards[0] | [.ado_plugins, .ado_params]' '[["passthru", "./a.so"], {"k": "v=w", "e": ""}]' \
	"${one[@]}" --plugin libcomponent-adoplugin-passthru.so --plugin ./a.so --param k=v=w --param e=
exits 2 'expected NAME=VALUE' "${one[@]}" --param bare
exits 2 'duplicate key' "${one[@]}" --param k=1 --param k=2

gives '[.shards[].ado_cores, .ado_path]' '["4,5", "9", null, "7", "4", null]' --config '{
	"ado_path": "/mcas/bin/ado", "resources": {"ado_cores": "4:2,7"}, "shards": [
	{"data": "a", "port": 1, "ado_plugins": ["p"], "ado_core_count": 1.5},
	{"data": "b", "port": 2, "ado_plugins": ["p"], "ado_cores": "9"},
	{"data": "c", "port": 3},
	{"data": "d", "port": 4, "ado_plugins": ["p"]},
	{"data": "e", "port": 5, "ado_plugins": ["p"], "ado_core_count": 0}]}'
says err 'warning: ado_path: ignored'

exits 1 'ado_network: expected true or false' --config "$(shard '"ado_network": 1')"
exits 1 'memory limit must be 16 MiB' --config "$(shard '"ado_memory_mib": 1')"
exits 1 "cannot use none as the plugins' directory" --config "$(shard '"ado_directory": "none"')"
exits 1 'cannot use none.so as a plugin' "${one[@]}" --plugin none.so
exits 1 'shards[1].ado_directory: ./f/ clashes with shards[0]' --check --config '{"shards": [
	{"data": "a", "port": 1, "ado_plugins": ["p"], "ado_directory": "f"},
	{"data": "b", "port": 2, "ado_plugins": ["p"], "ado_directory": "./f/"}]}'
holds test ! -e d

start --config "$(shard '"ado_unconfined": true')"
says log 'warning: shards[0].ado_unconfined'
stop TERM
finish
