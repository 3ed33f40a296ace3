#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Holds the libraries and the headers against the baseline in abi/. New names pass; any other
# change fails. After one that old programs survive, such as a field at the end of a struct that
# carries its size, read abidiff's report and run this with --update.
#
#   abi.sh [--update] BUILD
set -euo pipefail

update=false
[[ $1 != --update ]] || { update=true && shift; }
build=$(realpath "$1")
source=$(realpath "$(dirname "$0")/../..")
baseline=$source/tests/compat/abi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

die() {
	echo "FAILED: $*" >&2
	exit 1
}

# describe INCLUDE builds headers.so, with a variable for each thing that the headers declare. The
# libraries alone would not show the plugin interface, the constants or the static archive.
describe() {
	(cd "$1" && printf '#include <%s>\n' pmkv/*.h) >all.h
	{
		echo '#include "all.h"'
		cc -I"$1" -fsyntax-only -aux-info declared -x c all.h
		sed -nE 's/^.*\*\/ extern [^(]*\b(pmkv_\w+) \(.*/typeof(\1) *function_\1;/p' declared
		cat "$1"/pmkv/*.h | sed -nE 's/^(struct|union|enum) (pmkv_\w+) \{.*/\1 \2 type_\2;/p'
		cc -I"$1" -E -dM -x c all.h | sed -nE '/"|PMKV_API|PMKV_VERSION_/d
			s/^#define (PMKV_\w+) .+/enum constant_\1 { value_\1 = \1 } constant_\1;/p' | sort
	} >headers.c
	cc -I"$1" -g -fdebug-prefix-map="$work"=. -shared -fPIC headers.c -o headers.so
}

# compare FILE
compare() {
	abidiff --no-added-syms --no-architecture "$baseline/${1%.so}.abi" "$1"
}

# refuses HEADER SED-SCRIPT shows that such a change would be noticed.
refuses() {
	local status=0

	rm -rf include
	cp -r "$source/include" .
	sed -i "$2" "include/pmkv/$1"
	describe include
	compare headers.so >/dev/null || status=$?
	((status & 4)) || die "abidiff did not notice '$2' in $1"
}

describe "$source/include"
while IFS= read -r library; do
	objcopy --strip-debug "$library" "${library##*/}"
done < <(find "$build"/{daemon,lib} -name 'libpmkv*.so')

if $update; then
	for file in *.so; do
		abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture \
			--no-elf-needed --type-id-style hash "$file" >"$baseline/${file%.so}.abi"
	done
	exit
fi

[[ -f libpmkv.so ]] || die "$build has no libpmkv.so"
for file in *.so; do
	compare "$file" || die "$file is not what released programs were built against"
done

refuses pmkv.h 's/uint64_t expected;/uint32_t expected;/'
refuses pmkv.h 's/\(PMKV_RDONLY\s*\)(1U << 1)/\1(1U << 9)/'
refuses pmkv.h 's/PMKV_OP_SWAP = 5/PMKV_OP_SWAP = 15/'
refuses pmkv.h '/^PMKV_API int pmkv_count/d'
refuses plugin.h '0,/^\tuint32_t size;/s//&uint64_t inserted;/'
echo 'void pmkv_free(void *value) {}' | cc -shared -fPIC -x c - -o libpmkv.so
! compare libpmkv.so >/dev/null || die "abidiff did not notice that functions were gone"
