/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs the shards, a thread each. */
#ifndef DAEMON_SERVE_H
#define DAEMON_SERVE_H

#include "config.h"

/* Returns 0 after SIGTERM or SIGINT. @remote allows addresses beyond loopback. */
int serve(const struct config *config, bool remote, struct error *err);

#endif
