"""Faults of the server, its disk and its clock."""

import os
import signal
from contextlib import ExitStack, closing, suppress
from time import monotonic

import psycopg

from faults.history import ClockMoving
from faults.patience import OUTAGE, wait_for
from faults.scene import Repair, Scene
from faults.site import Site
from faults.site.servers import ROLE
from faults.workload import BULK
from trunkline import Client

_BACKENDS = f"from pg_stat_activity where usename = '{ROLE}'"


def terminate_backends(site: Site, scene: Scene) -> None:
    """Several times, so that some are in a call or a transaction."""
    query = f"select pg_terminate_backend(pid) {_BACKENDS} and (state <> 'idle' or random() < .5)"
    for _ in range(scene.rng.randint(1, 3)):
        wait_for("a backend to terminate", lambda: any(site.servers.ask(query)))
        scene.hold(0.3)


def kill_backend(site: Site, scene: Scene) -> None:
    """As the kernel does when out of memory. The server recovers, and keeps its start time."""
    log = site.servers.primary.log_file
    before = log.read_bytes().count(b"reinitializing")

    def kill() -> bool:
        for pid in site.servers.ask(f"select pid {_BACKENDS} order by state limit 1"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                return True
        return False

    wait_for("a backend to kill", kill)
    wait_for("the crash", lambda: log.read_bytes().count(b"reinitializing") > before)
    wait_for("the server", lambda: site.servers.ask("select true"))


def crash(site: Site, scene: Scene) -> None:
    site.servers.primary.stop("immediate")
    scene.hold(0.5)
    site.servers.primary.start()


def promote_standby(site: Site, scene: Scene) -> Repair:
    site.servers.wait_for_standby()
    scene.hold(0.5)
    site.servers.primary.stop("immediate")
    site.servers.promote()
    return site.servers.build_standby


def no_free_connections(site: Site, scene: Scene) -> None:
    """Ends the crew's connections, and takes their places."""
    with ExitStack() as hogs:

        def take_all() -> bool:
            try:
                while True:
                    hogs.enter_context(closing(psycopg.connect(site.dsn, application_name="hog")))
            except psycopg.OperationalError as error:
                return "connection slots" in str(error) or "too many clients" in str(error)

        wait_for("the server to be full", take_all)
        others = f"select pg_terminate_backend(pid, 1000) {_BACKENDS} and application_name <> 'hog'"
        wait_for("the end of the crew's connections", lambda: [site.servers.ask(others)])
        wait_for("the server to be full again", take_all)
        scene.hold(1)


def full_disk(site: Site, scene: Scene) -> None:
    """Tables cannot grow. Half the time the log cannot either, which stops the server."""
    primary = site.servers.primary
    with scene.connect() as connection, site.disks[primary.data_dir.parent].full():

        def refused() -> bool:
            try:
                with connection.transaction(force_rollback=True):
                    Client(connection).send_batch(BULK.name, ["x" * 1500] * 2000)
            except OUTAGE:
                return True
            return False

        wait_for("a write to fail", refused)
        if scene.rng.random() < 0.5:
            with suppress(*OUTAGE):
                site.servers.ask("select pg_switch_wal()")
        scene.hold()
    try:
        site.servers.ask("checkpoint")
    except OUTAGE:  # it has given up, or is about to
        primary.restart("immediate")


def _move_clock(site: Site, scene: Scene, seconds: int) -> None:
    def read() -> float:
        [now] = wait_for("the time", lambda: site.servers.ask("select date_part('epoch', now())"))
        return float(now)

    before, began_at = read(), monotonic()
    scene.history.record(ClockMoving(None))
    site.clock.move(seconds)
    scene.history.record(ClockMoving(monotonic()))
    if abs(read() - before - seconds) > monotonic() - began_at + 0.5:
        raise RuntimeError("The server's clock did not move.")


def clock_forward(site: Site, scene: Scene) -> None:
    _move_clock(site, scene, scene.rng.choice([2, 60, 3600]))


def clock_back(site: Site, scene: Scene) -> None:
    """It stays a second behind for good. A longer step is corrected after a while."""
    seconds = scene.rng.choice([1, 60, 3600])
    _move_clock(site, scene, -seconds)
    if seconds > 1:
        scene.hold(2)
        _move_clock(site, scene, seconds - 1)
