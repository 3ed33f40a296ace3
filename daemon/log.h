/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's log: whole lines on standard error, from any thread. */
#ifndef DAEMON_LOG_H
#define DAEMON_LOG_H

#include <syslog.h>

/* Their names, from the quietest on, up to a NULL. */
extern const char *const log_levels[];

/* Drops the lines beyond a level. It comes before any thread starts. */
void log_set_level(const char *name);

/* @level is syslog's. Control characters become '?'. */
__attribute__((format(printf, 2, 3))) void log_line(int level, const char *format, ...);

/* For start-up, which has nothing to lose: exits if an allocation gave NULL. */
void *or_exit(void *allocated);

#endif
