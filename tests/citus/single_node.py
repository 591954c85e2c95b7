"""The tests that `--citus` skips, and why. Each pattern is searched for in a test's id."""

import re

SKIPPED = {}


def reason_to_skip(test):
    for reason, patterns in SKIPPED.items():
        if any(re.search(pattern, test) for pattern in patterns):
            return reason
    return None
