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
read -ra cxx <<<"c++ $CFLAGS"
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
	PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --define-variable=prefix="$prefix" "$@"
}

check_programs() {
	local program

	prints "$VERSION" pkg --modversion pmkv
	for program in pmkvd pmkvadm pmkv-bench; do
		[[ $("$prefix/bin/$program" --version) == *"$VERSION"* ]] || die "$program does not run"
		compgen -G "$man/man[18]/$program.[18]" >/dev/null || die "$program has no page"
	done
	for program in pmkvadm pmkv-bench; do
		[[ $(ldd "$prefix/bin/$program") == *"=> $prefix/"*libpmkv.so* ]] ||
			die "$program does not load the installed library"
	done
}

check_headers() {
	local header

	for header in "$source"/include/pmkv/*.h; do
		printf '#include <pmkv/%s>\nint main(void) { return !pmkv_version(); }\n' \
			"${header##*/}" >alone.c
		"${cc[@]}" -std=c99 "${strict[@]}" alone.c "${flags[@]}" -o alone
		./alone
		"${cxx[@]}" -std=c++11 "${strict[@]}" -x c++ alone.c "${flags[@]}" -o alone
		./alone
	done
}

# The private names of the archive have two underscores.
exported() {
	{
		nm -D --defined-only "$lib"/libpmkv*.so
		nm -g --defined-only "$lib"/libpmkv*.a
	} | awk 'NF == 3 && $2 != "A" && $3 !~ /^pmkv__/ { sub(/@.*/, ""); print $3 }'
}

check_pages() {
	local page symbol symbols name section

	for page in "$source"/man/*.[1-8]; do
		cmp "$page" "$man/man${page##*.}/${page##*/}" ||
			die "${page##*/} is not installed: add it to man/meson.build"
	done

	[[ $(cd "$man" && echo man*/pmkv.*) == man7/pmkv.7 ]] || die "'man pmkv' misses the overview"

	symbols=$(exported)
	[[ $symbols == *pmkv_connect*pmkv_heap_open* ]] || die "the libraries' symbols were not found"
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
	prints 'now: 4 blocks from 4 lie at 200
before: 4 blocks from 4 lie at 104
restored: 8 blocks from 0 lie at 100' ./rewind "$1"
	prints '6 addresses share 3 blocks' ./twice "$1"
	prints $'red 1\ngreen 1' ./tally "$1.words" red green
	prints 'red 2' ./tally "$1.words" red
	prints 'hello, world' "$prefix/bin/pmkvadm" -u "$1" get hello greeting
}

check_examples() {
	local example name daemon racers=()

	for example in "$source"/man/examples/*.c; do
		name=$(basename "$example" .c)
		[[ $(declare -f run_examples) == *"./$name "* ]] || die "no test runs $name.c"
		"${cc[@]}" "${strict[@]}" "$examples/$name.c" "${flags[@]}" -o "$name"
	done
	run_examples file:store

	"$prefix/bin/pmkvd" --data data --listen "shm:$work/socket" --plugin cdp --plugin dedup &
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

# displays PAGE prints the examples of an installed page of section 7.
displays() {
	sed -n '/^\.EX/,/^\.EE/ { /^\./d; s/\\-/-/g; p }' "$man/man7/$1.7"
}

# check_session PAGE types the lines that follow "$ ", and expects the others after them.
check_session() (
	mkdir -p "$1"
	displays "$1" | sed -n '/^\$ /,$p' >"$1/session"
	cd "$1"
	# shellcheck disable=SC2317 # the session calls these
	cc() { command "${cc[@]}" "${strict[@]}" "$@"; }
	# shellcheck disable=SC2317
	pkg-config() { (unset -f pkg-config && pkg "$@"); }
	PATH=$prefix/bin:$PATH
	eval "$(sed -n 's/^\$ //p' session)" >printed 2>&1 || true
	[[ -s printed ]] || die "the session of $1 printed nothing"
	grep -v '^\$ ' session | diff - printed || die "the session of $1 went otherwise"
)

check_tutorial() {
	local page=pmkv-plugin-tutorial i text
	local invoke=("$prefix/bin/pmkvadm" -u file:queues invoke --plugin "$page/queue.so" pool key)

	mkdir $page
	cp "$examples/plugin/queue.c" $page
	displays $page | sed '/^\$ /,$d' | diff -wB - <(tail -n +3 $page/queue.c) ||
		die "the tutorial does not show queue.c"
	check_session $page

	# The heap has to grow for these.
	"$prefix/bin/pmkvadm" -u file:queues pool create pool --size 16M
	text=$(printf '%020000d' 0)
	for i in 1 2 3; do
		"${invoke[@]}" "push $i$text" --create
	done
	for i in 1 2 3; do
		prints "$i$text" "${invoke[@]}" pop
	done
}

unset LD_LIBRARY_PATH
meson install -C "$build" --no-rebuild --quiet --destdir "$work/root"
read -ra flags < <(pkg --cflags --libs pmkv-cdp pmkv-dedup pmkv-pds pmkv-versioning)
flags+=("-Wl,-rpath,$lib")

check_programs
check_headers
check_synopses
check_examples
check_tutorial
check_session pmkv-versioning
check_pages
