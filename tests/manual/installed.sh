#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Installs pmkv into a temporary folder, and uses it from there as the manual says to.
# Meson sets CC, CFLAGS, PREFIX, LIBDIR and VERSION.
#
#   installed.sh SOURCE BUILD
set -euo pipefail

source=$1 build=$2
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$work"' EXIT
cd "$work"

prefix=$work/root${PREFIX:?}
lib=$prefix/$LIBDIR
man=$prefix/share/man
examples=$prefix/share/doc/pmkv/examples
read -ra cc <<<"$CC $CFLAGS"
strict=(-Wall -Wextra -Wno-unused-parameter -Wpedantic -Werror)

die() {
	echo "FAILED: $*" >&2
	exit 1
}

# prints TEXT COMMAND...
prints() {
	local output

	output=$("${@:2}") || die "${*:2}: status $?"
	[[ $output == "$1" ]] || die "${*:2} printed '$output', not '$1'"
}

pkg() {
	PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --define-variable=prefix="$prefix" "$@" pmkv
}

check_programs() {
	local program

	prints "$VERSION" pkg --modversion
	for program in pmkvd pmkvadm pmkv-bench; do
		[[ $("$prefix/bin/$program" --version) == *"$VERSION"* ]] || die "$program does not run"
		compgen -G "$man/man[18]/$program.[18]" >/dev/null || die "$program has no page"
	done
	for program in pmkvadm pmkv-bench; do
		[[ $(ldd "$prefix/bin/$program") == *"=> $prefix/"*libpmkv.so* ]] ||
			die "$program does not load the installed library"
	done
}

check_header() {
	printf '#include <pmkv/pmkv.h>\nint main(void) { return !pmkv_version(); }\n' >alone.c
	"${cc[@]}" -std=c99 "${strict[@]}" alone.c "${flags[@]}" -o alone
	./alone
	c++ "${cc[@]:1}" -std=c++11 "${strict[@]}" -x c++ alone.c "${flags[@]}" -o alone
	./alone
}

check_pages() {
	local page symbol symbols name section

	for page in "$source"/man/*.[1-8]; do
		cmp "$page" "$man/man${page##*.}/${page##*/}" ||
			die "${page##*/} is not installed: add it to man/meson.build"
	done

	symbols=$(nm -D --defined-only "$lib/libpmkv.so" | awk '$2 != "A" { sub(/@.*/, ""); print $3 }')
	[[ $symbols == *pmkv_connect* ]] || die "the library's symbols were not found"
	for symbol in $symbols; do
		[[ -f $man/man3/$symbol.3 ]] || die "$symbol is exported, but has no page"
		[[ $(cd "$man" && mandoc -Tascii "man3/$symbol.3") == *[\ \*]"$symbol("* ]] ||
			die "the page of $symbol does not describe it"
	done

	while read -r name section; do
		[[ -f $man/man$section/$name.$section ]] || die "$name($section) is cited, but missing"
	done < <(sed -nE 's/\\-/-/g; s/^\.BR (pmkv[^ ]*) \(([1-8])\).*/\1 \2/p' "$source"/man/*.[1-8])
}

# The compiler objects if a prototype in a SYNOPSIS differs from the header's.
check_synopses() {
	sed -sn '/^\.SH SYNOPSIS/,/^\.SH/ { /^struct.*{$/,/^};/d; /^\./!p }' "$source"/man/*.3 >synopses.c
	"${cc[@]}" -std=c11 "${strict[@]}" -fsyntax-only synopses.c "${flags[@]}"
}

# run_examples URI
run_examples() {
	prints 'hello, world' ./hello "$1"
	prints 'run 1' ./cas "$1"
	prints 'run 2' ./cas "$1"
	prints $'draft to taken: refused\ndraft to final: renamed' ./atomic "$1"
	prints '100 puts are durable' ./async "$1"
	prints $'src/ finds src/list.h src/main.c\n\\.c$ finds src/main.c test/all.c' ./find "$1"
	prints 'hello, world' "$prefix/bin/pmkvadm" -u "$1" get hello greeting
}

check_examples() {
	local example name daemon racers=()

	for example in "$source"/man/examples/*.c; do
		name=$(basename "$example" .c)
		declare -f run_examples | grep -qF "./$name " || die "no test runs $name.c"
		"${cc[@]}" "${strict[@]}" "$examples/$name.c" "${flags[@]}" -o "$name"
	done
	run_examples file:store

	"$prefix/bin/pmkvd" --data data --listen "shm:$work/socket" &
	daemon=$!
	for _ in {1..500}; do
		"$prefix/bin/pmkvadm" -u shm:socket stats &>/dev/null && break
		sleep 0.02
	done
	run_examples shm:socket

	for _ in {1..8}; do
		./cas shm:socket >/dev/null &
		racers+=($!)
	done
	wait "${racers[@]}"
	prints 'run 11' ./cas shm:socket
	kill $daemon
	wait $daemon
}

unset LD_LIBRARY_PATH
meson install -C "$build" --no-rebuild --quiet --destdir "$work/root"
read -ra flags < <(pkg --cflags --libs)
flags+=("-Wl,-rpath,$lib")

check_programs
check_header
check_synopses
check_examples
check_pages
