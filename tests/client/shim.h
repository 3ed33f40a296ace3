/* SPDX-License-Identifier: BSD-3-Clause */
/* How a test tells the disk shim to misbehave. Both ways reach across processes. */
#ifndef TESTS_CLIENT_SHIM_H
#define TESTS_CLIENT_SHIM_H

#include <sys/stat.h>

/* A file's mode decides how its syncs go. */
#define SHIM_HEALTHY 0600
#define SHIM_FAILING (SHIM_HEALTHY | S_IXGRP)
#define SHIM_STALLED (SHIM_HEALTHY | S_IXOTH)

/* The disk is full while the file named by this variable exists. */
#define SHIM_FULL_ENV "PMKV_TEST_DISK_FULL"

#endif
