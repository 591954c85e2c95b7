"""Reading what the doctor found."""

import re


def only(findings, status="problem"):
    [finding] = [finding for finding in findings if finding.status == status]
    return finding


def statuses(findings):
    return [finding.status for finding in findings]


def follow(finding, verb, sql):
    """Run the remedy's statement that starts with `verb`, as it is written."""
    sql.run(re.search(rf"{verb} .*?;", finding.remedy)[0])
