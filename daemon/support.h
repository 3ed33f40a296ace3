/* SPDX-License-Identifier: BSD-3-Clause */
/* What a valid configuration may ask for, yet not get. Each finding is logged at @level. */
#ifndef DAEMON_SUPPORT_H
#define DAEMON_SUPPORT_H

#include "config.h"

/* Counts the things that this build, with these files, cannot serve. */
unsigned int report_unsupported(const struct config *config, int level);

/* Counts the addresses that other hosts may reach. @advice ends each line. */
unsigned int report_exposed(const struct config *config, int level, const char *advice);

#endif
