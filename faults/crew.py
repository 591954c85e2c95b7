"""The processes of a run."""

import json
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

ROLES = ("producer", "producer", "worker", "worker", "consumer")
_ROOT = Path(__file__).parent.parent


@dataclass
class Member:
    role: str
    process: subprocess.Popen[bytes] = field(init=False)


class Crew:
    def __init__(self, dsn: str, directory: Path, seed: int, rate: float) -> None:
        self.members: list[Member] = []
        self._dsn = dsn
        self._directory = directory
        self._seeds = count(seed << 20)
        self._rate = rate / ROLES.count("producer")

    def start(self) -> None:
        for role in ROLES:
            self._launch(member := Member(role))
            self.members.append(member)
        for member in self.members:
            self._wait_until_ready(member)

    def replace(self, member: Member) -> None:
        """Start another process in the place of one that has ended."""
        _reap(member)
        self._launch(member)
        self._wait_until_ready(member)

    def _launch(self, member: Member) -> None:
        with (self._directory / f"{member.role}.log").open("ab") as log:
            member.process = subprocess.Popen(
                [sys.executable, "-m", "faults.roles", member.role],
                bufsize=0,
                cwd=_ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # out of reach of Ctrl-C
            )
        assert member.process.stdin
        orders = [self._dsn, str(self._directory), next(self._seeds), self._rate]
        member.process.stdin.write(json.dumps(orders).encode() + b"\n")

    def _wait_until_ready(self, member: Member) -> None:
        assert member.process.stdout
        if not member.process.stdout.readline():
            raise RuntimeError(self._last_words(member))

    def playing(self, *roles: str) -> list[Member]:
        return [member for member in self.members if member.role in roles]

    def stop(self, *roles: str) -> None:
        """Ask them to end. One that does not is killed, and so is among the failures."""
        for member in self.playing(*roles):
            member.process.send_signal(signal.SIGTERM)
        for member in self.playing(*roles):
            try:
                member.process.wait(60)
            except subprocess.TimeoutExpired:
                _reap(member)

    def failures(self) -> list[str]:
        return [self._last_words(member) for member in self.members if member.process.poll()]

    def _last_words(self, member: Member) -> str:
        log = self._directory / f"{member.role}.log"
        return f"a {member.role} exited with {member.process.wait()}\n{log.read_text()[-1500:]}"

    def close(self) -> None:
        for member in self.members:
            _reap(member)


def _reap(member: Member) -> None:
    with member.process:
        member.process.kill()
