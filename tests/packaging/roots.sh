#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Tries the committed tree in fresh Debian 12 roots, under build-roots. It needs root, debootstrap
# and a mirror, and "readme" takes as long as tools/test, so neither that nor CI runs it.
#
#   readme      clones it, and runs the README's two commands
#   build       builds the packages, and runs lintian
#   install     installs those, and uses them
#   container   runs the last stage of the Containerfile on them, and then its command
#
#   roots.sh STEP...
set -euo pipefail

# These run inside a root, which has the repository in /repo and the packages in /debs.

add() {
	apt-get -qq update
	apt-get -qq install --yes --no-install-recommends "$@"
}

clone() {
	add git
	git clone --quiet file:///repo /pmkv
	cd /pmkv
}

step_readme() {
	clone
	tools/demo
	CI=true tools/test
}

step_build() {
	clone
	rm -f /debs/*
	packaging/build-debs /debs
	add lintian
	lintian --allow-root --fail-on error /debs/*.changes
}

step_install() {
	clone
	add /debs/*.deb linux-headers-amd64 gcc libc6-dev pkgconf libnbd-bin
	# With no build of its own there, the demo uses the programs on the PATH.
	PMKV_BUILD=/nonexistent tools/demo

	# shellcheck disable=SC2016 # the backquotes are Markdown's
	sed -n '/^```c$/,/^```$/ { /^```/!p }' README.md >/tmp/hello.c
	cd /tmp
	# shellcheck disable=SC2046 # they are several words
	cc -Wall -Werror hello.c $(pkg-config --cflags --libs pmkv) -o hello
	[[ $(./hello) == 'hello, world' ]]
	[[ $(pmkvadm -u file:store invoke --plugin passthru hello greeting echo) == echo ]]
	# shellcheck disable=SC2016 # nbdkit sets $uri
	[[ $(nbdkit -U - pmkv uri=file:store pool=hello volume=v size=1M --run 'nbdinfo --size $uri') == 1048576 ]]

	systemd-analyze verify --man=no pmkvd.service
	dkms status pmkv | grep installed
	apt-get -qq purge --yes '*pmkv*'
}

step_container() {
	local file=packaging/container/Containerfile

	clone
	sh -ec "$(sed -n '/^RUN --mount/,/[^\\]$/p' $file | tail -n +2)"
	cp packaging/container/pmkvd.conf /etc/pmkv
	mkdir /etc/pmkv/access
	cd /etc/pmkv/access
	pmkvadm access add access.json app credentials=/tmp/app.json quota=2G
	pmkvadm access grant access.json app '*' read,write,create
	# As Kubernetes mounts a secret.
	chown 0:911 access.json
	chmod 440 access.json

	add iproute2
	cat >/tmp/try <<-'END'
		ip link set lo up
		setpriv --reuid 911 --regid 911 --clear-groups --no-new-privs pmkvd --config /etc/pmkv/pmkvd.conf &
		trap "kill $!" EXIT
		for _ in $(seq 50); do pmkvadm -u shm:/run/pmkv/pmkv.sock stats && break || sleep 0.1; done
		export PMKV_URI=tcp://127.0.0.1 PMKV_CREDENTIALS=/tmp/app.json
		pmkvadm pool create p --size 8M
		pmkvadm put p key value
		test "$(pmkvadm get p key)" = value
	END
	unshare --net sh -e /tmp/try
}

if [[ ${1:-} == --inside ]]; then
	export DEBIAN_FRONTEND=noninteractive
	"step_$2"
	echo "ok $2"
	exit
fi

source=$(realpath "$(dirname "$0")/../..")
roots=$source/build-roots
mkdir -p "$roots/debs"
if [[ ! -d $roots/base ]]; then
	debootstrap --variant=minbase bookworm "$roots/new" ${MIRROR:+"$MIRROR"}
	# The host's settings for its mirror hold inside too, and no package starts a service.
	cp /etc/apt/apt.conf.d/99* "$roots/new/etc/apt/apt.conf.d" 2>/dev/null || true
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$roots/new/usr/sbin/policy-rc.d"
	mv "$roots/new" "$roots/base"
fi

for step; do
	root=$roots/$step
	rm -rf --one-file-system "$root"
	cp -a "$roots/base" "$root"
	git clone --quiet --bare --no-local "$source" "$root/repo"
	cp "$0" "$root/roots.sh"
	mkdir "$root/debs" "$root/.old"
	# The mounts and the processes end with the namespaces. A chroot could make no user namespace.
	# shellcheck disable=SC2016 # the inner shell expands them
	unshare --mount --pid --fork sh -ec '
		mount --bind "$1" "$1" && cd "$1"
		mount --bind ../debs debs
		mount -t proc proc proc && mount -t sysfs -o ro sys sys
		mount -t tmpfs shm dev/shm && mount -t devpts -o ptmxmode=666 pts dev/pts
		pivot_root . .old && cd / && umount --lazy .old
		env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin /roots.sh --inside "$2"' sh "$root" "$step"
done
