#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# pmkvadm access, the access file as pmkvd reads it, and credentials.
# shellcheck disable=SC2317 # run_cases calls the cases
# shellcheck source=../adm/common.sh
source "$(dirname "$0")/../adm/common.sh"

mode_is() {
	same "$(stat -c %a "$2")" "$1"
}

daemon_checks() {
	"$PMKVD" --data unused --listen shm:unused --access "$1" --check
}

# logs COUNT WORDS waits until the daemon has said them that often.
logs() {
	local deadline=$((SECONDS + 60))

	until (($(grep -cF -- "$2" "$work/daemon.log") >= $1)); do
		((SECONDS < deadline)) || fail "the daemon never said '$2'"
		sleep 0.02
	done
}

case_edits() {
	adm access add rules alice credentials=alice quota=1G
	adm access add rules bob user=root certificate='Bob, Ltd' connections=3 map=off
	adm access grant rules alice 'logs-*' write read
	adm access grant rules alice 'logs-*' create,invoke
	expect 0 adm access grant rules bob 'é "x"' create
	says 'quota='
	adm access revoke rules alice 'logs-*' invoke
	adm access set rules bob certificate= quota=1
	expect 0 adm access list rules
	prints 'alice  secret  quota=1024M\n    logs-*: read write create\nbob  user=root  connections=3  map=off  quota=1M\n    é "x": create\n'
	expect 0 adm access list rules --json
	holds 'map([.name, .secret]) == [["alice", true], ["bob", false]]'
	expect 0 daemon_checks rules

	adm access grant rules alice logs-old read
	expect 0 adm access revoke rules alice logs-old
	says "still has some of those rights, by its rule for 'logs-*'"
	expect 0 adm access grant rules alice '*-logs' read
	says 'must match exactly'
	adm access remove rules alice
	expect 0 adm access add rules carol
	says 'no client can be'
	expect 0 adm access list rules --json
	holds 'map(.name) == ["bob", "carol"]'
}

case_bad_edits_change_nothing() {
	adm access add rules alice credentials=alice user=0 certificate=a
	cp rules before
	refused 1 'exists already' access add rules alice user=1
	refused 1 'name a new file' access add rules bob credentials=alice
	refused 1 'file of their own' access add fresh bob credentials=./fresh
	refused 1 'letters, digits' access add rules 'b b' credentials=bob
	refused 1 'same user' access add rules bob user=root
	refused 1 'same user or certificate' access add rules bob certificate=a
	refused 2 'user of this host' access add rules bob user=no-such-user
	refused 2 'a setting is' access set rules alice secret=1234
	refused 2 'quota= takes' access set rules alice quota=lots
	refused 1 'below 2^31' access set rules alice connections=9999999999
	refused 2 'the rights are' access grant rules alice p read,all
	refused 1 "no '/'" access grant rules alice a/b read
	refused 1 'no rule' access revoke rules alice p
	refused 3 'no principal' access grant rules bob p read
	refused 1 'cannot open' access list missing
	cmp rules before
	same "$(echo *)" 'alice before rules'
}

case_edits_at_once_all_count() {
	local editors=()

	adm access add rules alice user=0
	for i in {1..12}; do
		adm access grant rules alice "p$i" read &
		editors+=($!)
	done
	wait "${editors[@]}"
	expect 0 adm access list rules --json
	holds '.[0].pools | length == 12'
}

# Otherwise pmkvadm could report a revocation that the daemon never loads.
case_the_tool_and_the_daemon_take_the_same_files() {
	local text

	install -m 600 /dev/null rules
	for text in '' '[]' '{}' '{"principals": []}' '{"principals": {}, "x": 1}' '{"principals": {},}' \
		'{"principals": {"a": {}, "a": {}}}' '{"principals": {"": {}}}' '{"principals": {"a": 1}}' \
		'{"principals": {"a": {"user": "0"}, "b": {"user": "root"}}}' \
		"$(jq -n '{principals: [range(257) | {"p\(.)": {}}] | add}')" \
		"$(printf '{"principals": {}}%1048576s' '')" "$(printf '[%.0s' {1..5000})" \
		'{"principals": {"a": {'{'"secret": "TOPSECRET"','"secret": ["TOPSECRET"]','"user": 0','"Map": true','"map": 1','"quota_mib": -1','"quota_mib": 1.5','"quota_mib": 3e9','"pools": []','"pools": {"": []}','"pools": {"\u0085": []}','"pools": {"p": "read"}','"pools": {"p": ["Read"]}','"certificate": ""'}'}}}'; do
		printf %s "$text" >rules
		expect 1 daemon_checks rules
		! grep TOPSECRET "$work/err" || fail "the daemon showed a secret"
		refused 1 rules access list rules
		! grep TOPSECRET "$work/err" || fail "the tool showed a secret"
	done
	printf '\xef\xbb\xbf{\r\n "principals": {"a": {"secret": "%064X", "pools": {"*": []}}}\r\n}\r\n' 255 >rules
	expect 0 daemon_checks rules
	adm access grant rules a p read
	expect 0 daemon_checks rules
}

case_files_are_private() {
	local PMKV_URI

	umask 0
	adm access add rules alice credentials=alice
	mode_is 600 rules
	mode_is 600 alice
	serve shm --access "$PWD/rules"
	new_pool
	mode_is 600 "$work/socket"
	same "$(find "$work/store" -perm /077)" ''

	chmod 640 rules
	ln -s rules link
	adm access set link alice quota=1M
	mode_is 640 rules
	grep -q quota_mib rules || fail "the link was replaced"
	chmod 644 rules alice
	refused 1 'chmod 600' access list rules
	expect 1 daemon_checks rules
	says 'chmod 600'
	refused 1 'chmod 600' --credentials alice pool list
	stop_serving
	umask 022
}

case_the_daemon_follows_the_file() {
	local secret

	adm access add rules alice credentials=old quota=1G
	adm access grant rules alice '*' read,write,create
	secret=$(jq -r .secret old)
	serve tcp --access "$PWD/rules"
	PMKV_CREDENTIALS=old new_pool
	adm --credentials old put "$pool" k v

	adm access revoke rules alice '*' write
	logs 1 'the new rules are in force'
	refused 1 'lacks the right to write' --credentials old put "$pool" k w

	adm access set rules alice credentials=new
	logs 2 'the new rules are in force'
	refused 1 'does not know this principal and secret' --credentials old get "$pool" k
	PMKV_CREDENTIALS=new value_is k v

	echo '{' >>rules
	logs 1 'the old rules stay in force'
	printf '\xef\xbb\xbf%s\r\n' "$(<new)" >new
	PMKV_CREDENTIALS=new value_is k v
	adm --credentials new stats --json >counters
	! grep -iF -e "$secret" -e "$(grep -oE '[0-9a-f]{64}' new)" counters "$work/daemon.log" ||
		fail "a secret shows"

	refused 1 'cannot open it' --credentials missing pool list
	sed -i 's/"principal"/"name"/' new
	refused 2 'a key is unknown' --credentials new pool list
	stop_serving
}

case_a_load_needs_only_the_rights_that_it_uses() {
	adm access add rules alice credentials=alice quota=1G
	adm access grant rules alice '*' read,write,create
	serve shm --access "$PWD/rules" --plugin passthru
	adm pool create "$pool" --size 2M
	noise 100000 >long
	adm put "$pool" k <long
	adm dump "$pool" | adm --credentials alice load plain >/dev/null
	adm get plain k | cmp - long

	adm invoke "$pool" k request >/dev/null
	adm dump "$pool" >raw
	refused 1 'right to invoke' --credentials alice load refused <raw
	adm access grant rules alice '*' invoke
	logs 1 'the new rules are in force'
	expect 0 adm --credentials alice load ungrown <raw
	adm get ungrown k | cmp - long
	stop_serving
}

run_cases
