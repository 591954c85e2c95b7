"""The servers that a run starts for itself, and the means to break them."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from faults.site import clock, disk
from faults.site.clock import Clock
from faults.site.disk import Disk
from faults.site.proxy import Network
from faults.site.servers import Servers
from trunkline.local.signals import unwind_on_termination


@dataclass(frozen=True)
class Site:
    servers: Servers
    network: Network
    clock: Clock
    disks: dict[Path, Disk]  # by the directory of the server that has it

    @property
    def dsn(self) -> str:
        return self.servers.dsn_at(self.servers.ports)

    @property
    def proxied_dsn(self) -> str:
        return self.servers.dsn_at(self.network.ports)


def obstacles() -> dict[str, str]:
    """What this machine cannot give a site, and why."""
    reasons = {"clock": clock.obstacle(), "disk": disk.obstacle()}
    return {need: reason for need, reason in reasons.items() if reason}


@contextmanager
def open_site(needs: Collection[str]) -> Iterator[Site]:
    """`needs` may name a "standby", a "clock" that can be set, and a "disk" that can be filled."""
    with unwind_on_termination(), ExitStack() as stack:
        # The servers' account must be able to enter, and root's TMPDIR is often private.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory("", "trunkline-", "/tmp")))
        root.chmod(0o711)
        homes = [root / "a", root / "b"] if "standby" in needs else [root / "a"]
        disks = {}
        if "disk" in needs:
            disks = {home: stack.enter_context(disk.mounted(home)) for home in homes}
        server_clock = Clock(root / "clock")
        servers = stack.enter_context(
            closing(Servers(homes, server_clock if "clock" in needs else None))
        )
        servers.create()
        network = stack.enter_context(closing(Network(servers.ports)))
        yield Site(servers, network, server_clock, disks)
