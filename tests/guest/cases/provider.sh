#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The provider's tests, on verbs.
# Also under the sanitizers.
status=0
for name in address message sleep socket transfer verbs; do
	"$BUILD/tests/provider/test-provider-$name" 192.0.2.1 || status=1
done
exit $status
