#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Flags and configurations: what each becomes, or how it is refused. Nothing is served.
samples=$(realpath "$(dirname "$0")/samples")
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

# gives CONFIG FILTER JSON: the result, through jq's FILTER, is JSON; and is a fixed point.
gives() {
	exits 0 '' --check --config "$1"
	holds jq -e --argjson expected "$3" "($2) == \$expected" out >/dev/null
	"$PMKVD" --check --config out >again 2>/dev/null
	holds cmp out again
}

refused() {
	exits 1 "$2" --check --config "$1"
	holds test ! -s out
}

# KEYS of a shard -> the shard that results
while IFS='|' read -r top keys result; do
	gives "{$top \"shards\": [{$keys}]}" '.shards[0]' "{$result}"
done <<'TABLE'
|"data":"d"|"data":"d","listen":["tcp://127.0.0.1:11911"]
|"data":"d","core":3,"listen":["shm:s"]|"data":"d","core":3,"listen":["shm:s"]
|"data":"d","listen":["shm:s"],"port":7e3|"data":"d","listen":["shm:s","tcp://127.0.0.1:7000"]
"net_providers":"sockets",|"data":"d"|"data":"d","listen":["tcp://127.0.0.1:11921"]
"net_providers":"sockets",|"data":"d","port":0|"data":"d","listen":["tcp://127.0.0.1:11921"]
"net_providers":"verbs",|"data":"d","addr":"192.0.2.1"|"data":"d","listen":["verbs://192.0.2.1:11911"]
|"data":"d","addr":"::1","port":65535|"data":"d","listen":["tcp://[::1]:65535"]
|"data":"d","net":"lo"|"data":"d","net":"lo","listen":["tcp://127.0.0.1:11911"]
|"data":"d","net":"eth7","port":9|"data":"d","net":"eth7","listen":["tcp://0.0.0.0:9"]
|"listen":["shm:s"],"default_backend":"hstore-mc","dax_config":[{"path":"p"}]|"data":"p","listen":["shm:s"]
|"listen":["shm:s"],"default_backend":"hstore-mr","data":"d","dax_config":[]|"data":"d","listen":["shm:s"]
|"listen":["shm:s"],"default_backend":"mapstore","dax_config":[{"path":"p"}]|"default_backend":"mapstore","listen":["shm:s"]
|"listen":["shm:s"],"data":"d","security_mode":"none"|"data":"d","listen":["shm:s"]
|"listen":["shm:s"],"data":"d","security_mode":"tls-hmac"|"data":"d","listen":["shm:s"],"security_mode":"tls-auth"
|"listen":["shm:s"],"data":"d","security_mode":"tls-auth"|"data":"d","listen":["shm:s"],"security_mode":"tls-auth"
|"listen":["shm:s"],"data":"a\\u0000\"#'/{,}"|"data":"a\\u0000\"#'/{,}","listen":["shm:s"]
TABLE

gives "$samples/native.json" . "$(<"$samples/native.json")"
holds test ! -s err
gives "$samples/mcas.json" '[.shards[] | .listen[0], .data, .security_mode]' \
	'["verbs://0.0.0.0:7100", "/dev/dax3.0", "tls-auth", "verbs://192.0.2.4:11911", null, null]'

exits 1 'pass --insecure' --data d --listen verbs://127.0.0.1
exits 1 'no plugin is named "nonesuch"' --data d --listen shm:s --plugin passthru --plugin nonesuch

for key in ado_core_number ado_core pm_path cert; do
	gives "{\"shards\": [{\"data\": \"d\", \"$key\": 1}]}" '.shards[0] | keys' '["data", "listen"]'
	says err "warning: shards[0].$key: ignored"
done
exits 0 'beyond loopback' --check --data d --listen tcp://0.0.0.0
exits 0 'shares core 1' --check --config \
	'{"shards": [{"data": "a", "core": 1}, {"data": "b", "core": 1, "port": 5}]}'

# KEYS of a second shard -> the error
while IFS='|' read -r keys message; do
	refused "{\"shards\": [{\"data\": \"/p/q\", \"listen\": [\"tcp://127.0.0.1\", \"shm:s\"]}, {$keys}]}" \
		"shards[1].$message"
done <<'TABLE'
"prot":1|prot: unknown key; did you mean "port"?
"CORE":1|CORE: unknown key; did you mean "core"?
"dax-config":[]|dax-config: unknown key; did you mean "dax_config"?
"colour_scheme":1|colour_scheme: unknown key; expected one of data, listen, core
"\u001b[2J":1|?[2J: unknown key
"port":1,"port":1|port: duplicate key
"ado_params":{"a":"1","a":"2"}|ado_params.a: duplicate key
"ado_params":{"a":1}|ado_params.a: expected a string, not 1
"port":"7000"|port: expected an integer from 0 to 65535, not "7000"
"port":65536|port: expected an integer from 0 to 65535, not 65536
"port":70.5|port: expected an integer
"port":1e999|port: expected an integer
"port":null|port: expected an integer
"core":-1|core: expected an integer from 0 to 1023, not -1
"core":true|core: expected an integer
"data":""|data: expected a string, not empty
"data":"C:\new"|data: expected a string, not empty and without control characters
"data":"~/pools"|data: '~' is not expanded
"port":1|data: missing
"default_backend":"hstore"|data: missing
"data":"d","default_backend":"mapstore"|data: expected either this or the mapstore
"data":"d","dax_config":[{"path":"p"}]|data: expected either this or dax_config
"default_backend":"rocks"|default_backend: expected one of hstore, hstore-cc
"port":5,"dax_config":[{"path":"p"},{"path":"q"},{"path":"./p"}]|dax_config: ./p clashes with shards[1]
"dax_config":{"path":"p"}|dax_config: expected an array
"dax_config":[{"addr":1}]|dax_config[0].path: missing
"dax_config":[{"path":"p","addr":"0xZ"}]|dax_config[0].addr: expected an integer, or a string
"ado_signals":["post-put","pre-put"]|ado_signals[1]: expected one of post-put
"ado_cores":"5-3"|ado_cores: expected a core list
"ado_cores":"5:0"|ado_cores: expected a core list
"ado_cores":"5-"|ado_cores: expected a core list
"ado_cores":"1,,2"|ado_cores: expected a core list
"ado_cores":"1:99999999999999999999"|ado_cores: expected a core list
"data":"d","listen":"shm:t"|listen: expected an array
"data":"d","listen":[]|listen: expected at least one URI
"data":"d","listen":["shm:t","file:d"]|listen[1]: bad address
"data":"d","addr":"a b"|addr: bad address
"data":"d"|port: tcp://127.0.0.1:11911 clashes with tcp://127.0.0.1 of shards[0]
"data":"d","addr":"0.0.0.0"|port: tcp://0.0.0.0:11911 clashes
"data":"d","listen":["shm:./s"]|listen[0]: shm:./s clashes
"data":"d","listen":["tcp://h:1","TCP://H:1/"]|listen[1]: TCP://H:1/ clashes
"data":"/p//./q/","port":1|data: /p//./q/ clashes with shards[0]
TABLE
gives '{"shards": [{"data": "/p", "net": "eth1"}, {"data": "p", "net": "eth2"},
	{"data": "/p/q", "addr": "127.0.0.2"}, {"data": "/pq", "listen": ["verbs://127.0.0.2"]}]}' \
	'.shards | length' 4

# A FILE, with printf's escapes -> the error
while IFS='|' read -r text message; do
	printf '%b' "$text" >file.json
	refused file.json "file.json: $message"
done <<'TABLE'
 \n|it is empty
[]|the top level: expected an object
{}|shards: missing
{"shards":[]}|shards: expected at least one shard
{"shard":[]}|shard: unknown key; did you mean "shards"?
{"shards":[7]}|shards[0]: expected an object, not 7
{"shards":[],"net_providers":"psm"}|net_providers: expected one of sockets, verbs
{"shards":[],"security":{"key_path":"k"}}|security.cert_path: missing
{"shards":[],"cluster":{"addr":"h"}}|cluster.group: missing
{\n"shards":[\n{"data":"d"},\n]}|line 3, column 13: expected no comma after the last item
{\r\n"a":1\r\n"b":2}|line 3, column 1: invalid JSON; expected a comma
{\n// note\n"shards":[]}|line 2, column 1: expected a string in double quotes; JSON has no comments
{\n'shards':[]}|line 2, column 1: expected double quotes
{\n"shards:[]\n}|line 2, column 11: expected a closing quote
{\n"shards":[|line 2, column 11: the text ends early
{"shards":[{"data":"d"}]}\n\n}|line 3, column 1: expected nothing after
{"shards":[{"data":"d"}]}\n\0x|line 2, column 1: expected UTF-8
{"shards":[{\n"data":"caf\xe9"}]}|line 2, column 12: expected UTF-8
\xff\xfe{\0}\0|line 1, column 1: expected UTF-8
{"shards":[{"data":"a\\u0000b"}]}|line 1, column 22: a string cannot hold
{"shards":[{"data":"a\\qb"}]}|line 1, column 22: expected a JSON escape
TABLE

{ printf '\xef\xbb\xbf' && sed 's/$/\r/' "$samples/native.json"; } >file.json
gives file.json . "$(<"$samples/native.json")"
refused absent.json 'absent.json: cannot open it: No such file'
refused . 'cannot read it: Is a directory'

# Limits.
refused /dev/zero 'larger than the limit of 1 MiB'
head -c 500000 /dev/zero | tr '\0' '[' >file.json
refused file.json 'line 1, column 17: nested more than 16 deep'
shards='{shards: [range(.) | {data: "d\(.)", port: (7000 + .)}]}'
gives "$(jq "$shards" <<<256)" '.shards | length' 256
refused "$(jq "$shards" <<<257)" 'shards: expected at most 256 items'
refused "$(jq -n '{shards: [{data: "d", listen: [range(17) | "shm:\(.)"]}]}')" 'at most 16 addresses'

# Flags.
exits 0 '' --check --data 'a "b"' --listen shm:s --listen=tcp://localhost:9 --core 1
holds test "$(jq -c . out)" = \
	'{"shards":[{"data":"a \"b\"","listen":["shm:s","tcp://localhost:9"],"core":1}]}'
exits 0 '' --help
says out 'Usage: pmkvd'
exits 0 '' --version
holds grep -qxE 'pmkvd [0-9.]+' out
exits 2 'the value is empty' --data '' --listen shm:s
while IFS='|' read -r line message; do
	read -ra flags <<<"$line"
	exits 2 "$message" "${flags[@]}"
done <<'TABLE'
|give both --data and --listen
--data d|give both --data and --listen
--listen shm:s|give both --data and --listen
--data|--data needs a value
--frob|unknown option '--frob'
--data d --listen shm:s more|unexpected argument 'more'
--data d --data e --listen shm:s|--data is given twice
--config a --config b|--config is given twice
--config a --core 1|--config does not go with
--data d --listen s|--listen: bad address
--data d --listen shm:s --listen shm:s|clashes
--data d --listen shm:s --core 1x|--core: expected an integer
--data d --listen shm:s --core -1|--core: expected an integer
TABLE

holds test "$(echo *)" = 'again err file.json out' # no directory or socket was made
finish
