/* SPDX-License-Identifier: BSD-3-Clause */
/* What the static analyser cannot see for itself. Only tools/lint includes this, in every file. */
#ifndef TOOLS_LINT_H
#define TOOLS_LINT_H
#pragma clang system_header

/* A failure is never 0, even when it is -errno. */
#if __has_include("base/error.h")
#include "base/error.h"
#undef failure
#define failure(err, rc, ...)                    \
	({                                       \
		int fail_rc = (rc);              \
		error_set((err), __VA_ARGS__);   \
		if (!fail_rc)                    \
			__builtin_unreachable(); \
		fail_rc;                         \
	})
#endif

/* A failed CMocka assertion does not return. */
#ifdef LINT_CMOCKA
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

static inline void lint_require(int holds)
{
	if (!holds)
		__builtin_abort();
}

#undef assert_non_null
#undef assert_null
#undef assert_return_code
#define assert_non_null(ptr)		       lint_require((ptr) != NULL)
#define assert_null(ptr)		       lint_require((ptr) == NULL)
#define assert_return_code(rc, error)	       lint_require((rc) >= 0)
#define _assert_true(result, ...)	       lint_require((result) != 0)
#define _assert_int_equal(a, b, ...)	       lint_require((intmax_t)(a) == (intmax_t)(b))
#define _assert_int_not_equal(a, b, ...)       lint_require((intmax_t)(a) != (intmax_t)(b))
#define _assert_in_range(value, min, max, ...) lint_in_range(value, min, max)
#define _fail(...)			       __builtin_abort()
#define _skip(...)			       __builtin_abort()

static inline void lint_in_range(uintmax_t value, uintmax_t min, uintmax_t max)
{
	lint_require(value >= min && value <= max);
}
#endif

#endif
