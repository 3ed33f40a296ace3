#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Holds this build against what each release stored and said. If it fails, mend the product:
# the folders in releases/ never change.
#
#   releases.sh BUILD stores|interfaces|cluster
# shellcheck disable=SC2317 # the parts are called by name
source "$(dirname "$0")/common.sh"

# has_all FILE COMMAND...: it prints each of those lines, and may print more.
has_all() {
	local lost

	[[ -s $1 ]] || fail "$1 is empty"
	"${@:2}" >"$work/now"
	lost=$(comm -23 <(sort -u "$1") <(sort -u "$work/now"))
	[[ $lost ]] || return 0
	comm -13 <(sort -u "$1") <(sort -u "$work/now") | sed 's/^/new: /' >&2
	fail "in $PWD, '${*:2}' no longer gives these lines of $1:"$'\n'"$lost"
}

# enter STORE PLACE
enter() {
	rm -rf "${2:?}/copy"
	cp -r "$files/$1" "$2/copy"
	cd "$2/copy"
	cp "$files"/*.{conf,json} .
}

is_whole_and_writable() {
	has_all "$1" show
	contents amend
	expect 0 adm check main
	stop
	expect 0 adm check main store
}

# check_store STORE PLACE EXPECTED
check_store() {
	enter "$1" "$2"
	expect 0 adm check main store
	start
	is_whole_and_writable "$release/$3"
	echo "ok ${release##*/} $1"
}

check_dump() {
	enter closed "$work"
	rm -r store
	start
	expect 0 adm load main <"$files/main.dump"
	grep -v '^version of' "$release/file.txt" >unversioned.txt
	is_whole_and_writable unversioned.txt
	echo "ok ${release##*/} dump"
}

part_stores() {
	check_store closed "$disk" file.txt
	check_store killed "$disk" file.txt
	check_store memory "$work" memory.txt
	check_dump
	has_all "$release/structures.txt" structures "$files/structures"
	expect 0 structures "$files/structures"
}

# The secret is the pre-shared key, whoever's TLS offers it.
greets_in_tls() {
	local secret greeting

	secret=$(jq -r .secret credentials.json)
	serve tcp --access access.json
	# Once it has greeted, the daemon hangs up on a greeting that is not its own.
	greeting=$(openssl s_client -connect "${PMKV_URI#tcp://}" -quiet -psk "$secret" \
		-psk_identity alice 2>/dev/null <<<'no greeting of pmkv' | tr -d '\0-\1') || true
	same "$greeting" pmkv-tcp
	stop
}

part_interfaces() {
	enter memory "$work"
	start
	has_all "$release/names.txt" names
	stop
	converse replay <"$files/transcript"
	has_all "$release/proofs.txt" transcript prove
	greets_in_tls
}

part_cluster() {
	local key value

	cd "$files"
	start_cluster
	while read -r key && read -r value; do
		expect 0 in_etcd put "$key" "$value" </dev/null
	done <"$release/etcd.txt"
	# The nodes would come upon these only at their next round.
	stop
	start_cluster
	has_all "$release/cluster.txt" show_cluster
	for key in a b c d e f g h; do
		adm put spread "$key" new
		same "$(adm get spread "$key")" new
	done
	has_all "$release/cluster-names.txt" cluster_names
	stop
}

files=$work/files
for release in "$here"/releases/*; do
	cd "$work"
	rm -rf "$files"
	mkdir "$files"
	tar -C "$files" --no-same-owner -xmf "$release/files.tar.xz"
	"part_$2"
	echo "ok ${release##*/} $2"
done
