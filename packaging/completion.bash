# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Completes pmkvadm, pmkvd and pmkv-bench from their own --help, so that it never falls behind.

# _pmkv_offer WORD... offers those that start with $current. None is ever expanded.
_pmkv_offer() {
	local word

	for word; do
		[[ $word != "$current"* ]] || COMPREPLY+=("$word")
	done
}

# _pmkv_options COMMAND... prints each long option, followed by "=" if it takes a value.
_pmkv_options() {
	"$@" --help 2>/dev/null | sed -nE 's/^ +(-., )?(--[a-z-]+)( ?)([A-Z]?).*/\2 \4/p' |
		sed -E 's/ [A-Z]$/=/; s/ $//'
}

# _pmkv_next WORD... prints what can follow these words in a command's synopsis.
_pmkv_next() {
	local synopsis i

	while read -ra synopsis; do
		for ((i = 1; i <= $#; i++)); do
			[[ ${synopsis[i - 1]:-} == "${!i}" || ${synopsis[i - 1]:-} == [[:upper:][]* ]] ||
				continue 2
		done
		[[ ${synopsis[0]}/$# != pool/2 || $2 == create ]] || synopsis[2]=${synopsis[2]/NAME/POOL}
		echo "${synopsis[$#]:-}"
	done < <("$program" --help 2>/dev/null |
		sed -nE 's/^(Usage:)? +pmkv-bench /  /; s/^  ([a-z]([^ ]| [^ ])*).*/\1/p' |
		sed -E 's/ [-<>] ?.*//') | sort -u
}

# Only a daemon is asked: opening an embedded store would create it, or keep its user out.
_pmkv_pools() {
	local name

	[[ $uri == shm:* || $uri == *://* ]] || return 0
	while IFS= read -r name; do
		printf '%q\n' "$name"
	done < <("$program" -u "$uri" --timeout 1 pool list 2>/dev/null | sed -E '1d; s/^ *[^ ]+ [^ ]+  //')
}

_pmkv() {
	local program=$1 current=${COMP_WORDS[COMP_CWORD]} uri=${PMKV_URI:-}
	local typed words=() offers valued i

	COMPREPLY=()
	# COMP_WORDS is split at each colon, which addresses have.
	read -ra typed <<<"${COMP_LINE:0:COMP_POINT}"
	[[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] || unset 'typed[-1]'
	for ((i = 1; i < ${#typed[@]}; i++)); do
		case ${typed[i]} in
		-u | --uri) uri=${typed[++i]:-} ;;
		--uri=*) uri=${typed[i]#*=} ;;
		-*)
			valued=$(_pmkv_options "$program" "${words[@]}")
			[[ $valued != *"${typed[i]}="* ]] || ((++i))
			;;
		*) words+=("${typed[i]}") ;;
		esac
	done
	# An option's value is left to the shell, as a path.
	((i == ${#typed[@]})) || return 0

	if [[ $current == -* ]]; then
		mapfile -t offers < <(_pmkv_options "$program" "${words[@]}" | tr -d =)
	else
		mapfile -t offers < <(_pmkv_next "${words[@]}" | grep -E '^([a-z]|POOL)')
		[[ ${offers[*]} != POOL ]] || mapfile -t offers < <(_pmkv_pools)
	fi
	_pmkv_offer "${offers[@]}"
}

complete -o default -F _pmkv pmkvadm pmkvd pmkv-bench
