"""Every fault by its name, and a run of some of them on servers of its own."""

from collections.abc import Callable, Collection
from functools import cache, partial
from pathlib import Path

from faults.kinds import callers, network, processes, servers
from faults.run import Options, Result, run
from faults.scene import Repair, Scene
from faults.site import Site, obstacles, open_site

_ANYWHERE = processes.FAULTS | callers.FAULTS
_ON_SITE: dict[str, Callable[[Site, Scene], Repair | None]] = {
    "terminate-backends": servers.terminate_backends,
    "kill-backend": servers.kill_backend,
    "crash": servers.crash,
    "promote-standby": servers.promote_standby,
    "no-free-connections": servers.no_free_connections,
    "full-disk": servers.full_disk,
    "clock-back": servers.clock_back,
    "clock-forward": servers.clock_forward,
    "lost-commit-reply": network.lose_commit_replies,
    "silence": network.silence,
}
_NEEDS = {
    "promote-standby": "standby",
    "full-disk": "disk",
    "clock-back": "clock",
    "clock-forward": "clock",
}
KINDS = [*_ANYWHERE, *_ON_SITE]


@cache
def impossible() -> dict[str, str]:
    """The kinds that this machine cannot run, and why."""
    reasons = obstacles()
    return {kind: reasons[need] for kind, need in _NEEDS.items() if need in reasons}


def run_on_site(kinds: Collection[str], directory: Path, options: Options) -> Result:
    with open_site({_NEEDS[kind] for kind in kinds if kind in _NEEDS}) as site:
        faults = {kind: _ANYWHERE.get(kind) or partial(_ON_SITE[kind], site) for kind in kinds}
        return run(site.dsn, faults, directory, options, crew_dsn=site.proxied_dsn)
