#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The client's suite, over verbs on a file pool.
[[ $LONG == true ]] || export PMKV_TEST_BRIEF=1
cd "$BUILD" && exec tests/client/client-suite daemon/pmkvd tests/client/libdisk-shim.so verbs guest-disk
