"""A run's result, as text."""

from statistics import median

from faults.run import Result


def report(result: Result) -> str:
    verdict = result.verdict
    lines = ["| Fault | Times | Median recovery | Longest |", "|---|--:|--:|--:|"]
    for kind, seconds in sorted(result.recoveries.items()):
        lines.append(
            f"| {kind} | {len(seconds)} | {median(seconds):.1f} s | {max(seconds):.1f} s |"
        )
    lines += ["", f"{result.injected.total()} faults in {result.seconds:.0f} s"]
    lines += [f"{count:12,} {name}" for name, count in sorted(verdict.counts.items())]
    lines.append("")
    lines += [f"VIOLATED {count:,} times: {rule}" for rule, count in verdict.violations.items()]
    return "\n".join(lines + (verdict.examples or ["The contract held."]))
