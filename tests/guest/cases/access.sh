#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# Principals and their rights, over verbs.
cd "$BUILD" && exec tests/access/access-suite daemon/pmkvd verbs
