#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The guest is what the other cases take it for.
# Also under the sanitizers.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"' ERR

[[ $(</sys/class/infiniband/rxe0/ports/1/state) == *ACTIVE ]]
[[ -c /dev/dax0.0 ]]
[[ $(</proc/mounts) =~ /mnt/fsdax\ ext4\ [^\ ]*dax ]]
[[ $(</proc/mounts) == *'/dev/vda /mnt/disk ext4'* ]]

echo 'WARNING: this is a drill' >/dev/kmsg
[[ $(check-kernel || echo noticed) == *drill*noticed ]]
