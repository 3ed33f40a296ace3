#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The client's suite, over verbs on fsdax.
[[ $LONG == true ]] || export PMKV_TEST_BRIEF=1
cd "$BUILD" && exec tests/client/client-suite daemon/pmkvd tests/client/libdisk-shim.so verbs guest-fsdax
