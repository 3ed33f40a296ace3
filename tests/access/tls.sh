#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# TLS by secret and by certificate, and what travels on the wire. It has a network of its own.
if [[ $* != --inside ]]; then
	exec unshare --map-root-user --net "$0" --inside
fi
# shellcheck source=../daemon/common.sh
. "$(dirname "$0")/../daemon/common.sh"

PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add 192.0.2.1/32 dev lo
export PMKV_URI=tcp://127.0.0.1:7000
unset PMKV_CREDENTIALS

# as CREDENTIALS ARGUMENT...
as() {
	"$PMKVADM" --credentials "$@"
}

# refused WORDS CREDENTIALS [OPTION]...
refused() {
	local status=0

	as "${@:2}" pool list >out 2>err || status=$?
	holds test "$status" = 1 -a ! -s out
	says err "$1"
}

# serve SECURITY
serve() {
	start --config "{\"security\": {$1}, \"shards\": [
		{\"default_backend\": \"mapstore\", \"listen\": [\"tcp://${2:-127.0.0.1}:7000\"]}]}"
}

# certify NAME AUTHORITY [EXTENSION]; an authority certifies itself.
certify() {
	local by=(-CA "$2.pem" -CAkey "$2.key" -addext basicConstraints=CA:FALSE)

	[[ $1 != "$2" ]] || by=()
	openssl req -x509 -newkey ed25519 -noenc -subj "/CN=${1%-*}" -keyout "$1.key" -out "$1.pem" \
		"${by[@]}" ${3:+-addext "$3"} 2>/dev/null
}

# traffic CREDENTIALS moves keys and values through the tap, in messages and by remote keys.
traffic() {
	local PMKV_URI=tcp://127.0.0.1:7001

	: >capture
	holds as "$1" pool create POOLMARK --size 16M
	holds as "$1" put POOLMARK KEYMARK SMALLMARK
	holds as "$1" put POOLMARK long <large
	holds test "$(as "$1" get POOLMARK KEYMARK)" = SMALLMARK
	holds cmp -s large <(as "$1" get POOLMARK long)
	holds test "$(as "$1" find POOLMARK --prefix KEY)" = KEYMARK
	holds test "$(stat -c %s capture)" -gt $((2 * $(stat -c %s large)))
}

# The secret is looked for as text, and as bytes.
nothing_shows() {
	holds test "$(grep -acE 'POOLMARK|KEYMARK|SMALLMARK|LARGEMARK' capture)" = 0
	holds test "$(cat capture log <(basenc --base16 -w0 capture) | grep -aci "$secret")" = 0
}

seq -f LARGEMARK%g 20000 >large
"$TAP" 7001 7000 >>capture 2>tap.log &
await $! tap.log ready

certify ca ca
certify rogue rogue
certify server ca subjectAltName=IP:127.0.0.1,DNS:store.example
certify carol ca
certify carol-forged rogue
certify dave ca
"$PMKVADM" access add access.json alice credentials=alice.json quota=1G
"$PMKVADM" access add access.json carol certificate=carol quota=1G
"$PMKVADM" access grant access.json alice 'POOL*' read,write,create
"$PMKVADM" access grant access.json carol 'POOL*' read,write,create
secret=$(jq -r .secret alice.json)
umask 077
jq '.ca_path = "ca.pem"' alice.json >alice-ca.json
echo '{"ca_path": "ca.pem"}' >ca.json
echo '{"ca_path": "rogue.pem"}' >rogue.json
echo '{"ca_path": "ca.pem", "server_name": "store.example"}' >named.json
echo '{"ca_path": "ca.pem", "server_name": "other.example"}' >misnamed.json
for name in carol carol-forged dave; do
	echo "{\"ca_path\": \"ca.pem\", \"cert_path\": \"$name.pem\", \"key_path\": \"$name.key\"}" >$name.json
done
own='"cert_path": "server.pem", "key_path": "server.key"'

# The control: without TLS the capture shows everything. Credentials never fall back to that.
serve ''
traffic ''
for mark in POOLMARK KEYMARK SMALLMARK LARGEMARK20000; do
	says capture $mark
done
refused 'speaks plain text' alice.json
stop TERM

# By secret. Access control also opens the way beyond loopback.
serve '"access_path": "access.json"' 0.0.0.0
traffic alice.json
nothing_shows
holds as alice.json -u tcp://192.0.2.1:7000 stat POOLMARK KEYMARK >out
refused PMKV_CREDENTIALS ''
refused 'TLS:' ca.json
for version in 1_2 1_3; do
	openssl s_client -connect 127.0.0.1:7000 -brief -tls$version -psk "$secret" -psk_identity alice \
		</dev/null >tls$version 2>&1 || true
done
says tls1_2 'alert protocol version'
says tls1_3 'Protocol version: TLSv1.3'
says tls1_3 'Temp Key' # so a secret that leaks later opens no capture
stop TERM

# By the daemon's certificate alone, which admits anyone and so stays on loopback.
serve "$own"
traffic ca.json
nothing_shows
holds as named.json pool list >out
refused 'unable to get local issuer' rogue.json
refused 'hostname mismatch' misnamed.json
refused 'TLS:' alice.json
stop TERM
exits 1 'pass --insecure' --config "{\"security\": {$own}, \"shards\": [
	{\"default_backend\": \"mapstore\", \"addr\": \"0.0.0.0\"}]}"

# By certificates on both sides, or the daemon's and a secret.
serve "$own, \"ca_path\": \"ca.pem\", \"access_path\": \"access.json\"" 0.0.0.0
for credentials in carol.json alice-ca.json; do
	traffic $credentials 2>err
	nothing_shows
done
holds as alice.json pool list >out
refused 'IP address mismatch' carol.json -u tcp://192.0.2.1:7000
refused 'unknown ca' carol-forged.json
refused 'no principal has the certificate "dave"' dave.json
refused 'admits only principals' ca.json
stop TERM

chmod 644 server.key
exits 1 'server.key: its mode 644 opens it' --config "{\"security\": {$own}, \"shards\": [
	{\"default_backend\": \"mapstore\", \"port\": 7000}]}"
finish
