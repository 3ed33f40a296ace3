/* SPDX-License-Identifier: BSD-3-Clause */
/* A failure in words, carried up beside its -errno. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#define ERROR_TEXT_MAX 768U

struct error {
	char text[ERROR_TEXT_MAX];
};

/* Control characters become '?', so the text is safe in a log or a terminal. */
__attribute__((format(printf, 2, 3), cold)) void error_set(struct error *err, const char *format,
							   ...);

/* Describes a failure (its cause, then its cure) and yields @rc. "%m" is errno's text. */
#define failure(err, rc, ...)                  \
	({                                     \
		int fail_rc = (rc);            \
		error_set((err), __VA_ARGS__); \
		fail_rc;                       \
	})

#endif
