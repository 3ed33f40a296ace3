#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The client's suite, over verbs on fsdax.
cd "$BUILD" && exec tests/client/client-suite daemon/pmkvd tests/client/libdisk-shim.so verbs guest-fsdax
