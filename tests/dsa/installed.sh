#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The way with no module, as pmkv-dsa(7) gives it: from an installed prefix, and never as root.
# Meson sets CC, PREFIX and LIBDIR.
#
#   installed.sh BUILD ADDITIONS
build=$1 additions=$2
# shellcheck source=../daemon/common.sh
. "$(dirname "$0")/../daemon/common.sh"

# So many additions would take long on a disk.
data=$(mktemp -d -p /dev/shm)
trap 'jobs -p | xargs -r kill -KILL; wait; rm -rf "$scratch" "$data"' EXIT

meson install -C "$build" --no-rebuild --quiet --destdir "$scratch"
prefix=$scratch${PREFIX:?}
user=()
if ((EUID == 0)); then
	user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	chown -R 65534 "$scratch" "$data"
fi

pkg() {
	PKG_CONFIG_PATH=$prefix/$LIBDIR/pkgconfig pkg-config --define-variable=prefix="$prefix" "$@" pmkv-dsa
}

driver=$(pkg --variable=driver)
# A sanitizer's runtime must come first.
preload="$(ldd "$driver" | awk '/libasan/ { print $3 }') $driver"

preloaded() {
	"${user[@]}" env LD_PRELOAD="$preload" "$@"
}

adm() {
	"${user[@]}" "$prefix/bin/pmkvadm" "$@"
}

serve() {
	rm -f log
	"${user[@]}" "$prefix/bin/pmkvd" --data "$data/store" --listen "$PMKV_URI" "$@" 2>log &
	daemon=$!
	await "$daemon" log 'pmkvd: ready'
}

counter() {
	adm get dsa record | od -An -tu8 -N8 | xargs
}

# shellcheck disable=SC2046 # a word for each flag
$CC -O2 -Wall -Wextra -Wpedantic -Werror "$prefix/share/doc/pmkv/examples/dsa/region.c" \
	$(pkg --cflags --libs) -o region
holds test "$(objdump -p region | awk '$1 == "NEEDED" { print $2 }' | xargs)" = 'libibverbs.so.1 libc.so.6'
holds grep -qx "driver $PREFIX/$LIBDIR/libibverbs/libpmkv" "$(find "$scratch" -name pmkv.driver)"

preloaded ibv_devices >out
says out pmkv0
preloaded ibv_devinfo -v -d pmkv0 >out
says out PORT_ACTIVE

export PMKV_URI=file:store
holds test "$(preloaded ./region)" = 'written through verbs; the first run; counter 1'
holds test "$(preloaded ./region 2)" = 'written through verbs; a later run; counter 3'
holds test "$(counter)" = 3

PMKV_URI=shm:socket
serve
preloaded ./region "$additions" >first &
preloaded ./region "$additions" >second
holds wait $!
holds test "$(cat first second | grep -c 'the first run')" = 1
kill -KILL "$daemon"
wait "$daemon" 2>/dev/null || true
serve
holds test "$(counter)" = $((2 * additions))
stop TERM
holds test "$(preloaded ./region 2>err || echo $?)" = 1
says err socket

# The driver presents credentials, and has their rights and no others.
adm access add rules program credentials=credentials
adm access grant rules program dsa read
serve --access rules
# When refused, the example exits with its device open.
holds test "$(preloaded ASAN_OPTIONS=detect_leaks=0 PMKV_CREDENTIALS=credentials ./region 2>err || echo $?)" = 1
says err 'Permission denied'
adm access grant rules program dsa write
await "$daemon" log 'pmkvd: rules: the new rules are in force'
holds preloaded PMKV_CREDENTIALS=credentials ./region >out
holds test "$(counter)" = $((2 * additions + 1))
stop TERM

# The same library under the name of a later release.
mkdir later
cp "$(ldd region | awk '/libibverbs/ { print $3 }')" later/libibverbs.so.1.99.99.0
ln -s libibverbs.so.1.99.99.0 later/libibverbs.so.1
chmod -R a+rX later
holds test "$(preloaded LD_LIBRARY_PATH=later ./region 2>err || echo $?)" = 1
says err 'pmkv0 is left out: its driver was checked against libibverbs.so.1.'
says err 'later/libibverbs.so.1.99.99.0'
says err 'there is no device pmkv0'
finish
