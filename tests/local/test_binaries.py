import os
import pwd
import shutil
import sys

import pytest

from trunkline.local import LocalPostgres, LocalPostgresError, binaries, directories


@pytest.fixture
def machine(open_dir, monkeypatch):
    """A machine with no PostgreSQL, no way to download one, and `bin` as its PATH."""
    (open_dir / "bin").mkdir()
    (open_dir / "bin").chmod(0o755)
    (open_dir / "bin/test").symlink_to(shutil.which("test"))
    monkeypatch.setenv("PATH", str(open_dir / "bin"))
    monkeypatch.setenv("TRUNKLINE_CACHE_DIR", str(open_dir / "shared/cache"))
    monkeypatch.setattr(binaries, "DEBIAN_ROOT", open_dir / "debian")
    monkeypatch.setitem(sys.modules, "rattler", None)
    return open_dir


def script(path, output):
    directories.make_reachable(path.parent)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)


def install(bin_dir, version, programs=("postgres", "initdb", "pg_ctl")):
    for name in programs:
        script(bin_dir / name, f"{name} (PostgreSQL) {version}")
    return bin_dir


def test_a_link_on_the_path_leads_to_the_whole_install(machine):
    real = install(machine / "opt/bin", "16.4")
    install(machine / "debian/17/bin", "17.1")
    (machine / "bin/postgres").symlink_to(real / "postgres")
    assert binaries.find_bin_dir(None) == real


def test_pg_config_names_the_install(machine):
    real = install(machine / "opt/bin", "18beta1")
    script(machine / "bin/pg_config", real)
    assert binaries.find_bin_dir(None) == real


def test_debians_newest_server_wins_unless_a_version_is_asked_for(machine):
    client_only = install(machine / "debian/18/bin", "18.0", programs=["psql"])
    script(machine / "bin/pg_config", client_only)
    older, newer = (install(machine / f"debian/{n}/bin", f"{n}.1") for n in (14, 16))
    assert binaries.find_bin_dir(None) == newer
    assert binaries.find_bin_dir(14) == older


def test_with_only_an_old_server_the_error_names_the_extra(machine):
    install(machine / "bin", "13.9")
    with pytest.raises(LocalPostgresError, match="`local` extra"):
        binaries.find_bin_dir(None)


def test_the_argument_beats_the_environment(machine, monkeypatch):
    older, newer = (install(machine / f"debian/{n}/bin", f"{n}.1") for n in (14, 16))
    monkeypatch.setenv("TRUNKLINE_PG_VERSION", "14")
    assert LocalPostgres(machine / "db").bin_dir == older
    assert LocalPostgres(machine / "db", version=16).bin_dir == newer


@pytest.mark.parametrize("text", ["13", "19", "0", "16.2", "latest"])
def test_an_unsupported_version_is_refused(monkeypatch, text):
    monkeypatch.setenv("TRUNKLINE_PG_VERSION", text)
    with pytest.raises(LocalPostgresError, match=r"TRUNKLINE_PG_VERSION must be .* 14 to 18"):
        LocalPostgres("unused")


@pytest.fixture
def cached(machine):
    bin_dir = install(machine / "shared/cache/postgresql-18/bin", "18.0")
    (bin_dir.parent / ".complete").touch()
    return bin_dir


def test_a_cache_of_our_own_under_a_sticky_directory_is_used(machine, cached):
    (machine / "shared").chmod(0o1777)
    assert binaries.find_bin_dir(None) == cached


@pytest.mark.parametrize(
    ("name", "mode"), [("shared", 0o777), ("shared/cache", 0o777), ("shared/cache", 0o1777)]
)
def test_a_cache_that_others_can_write_to_is_refused(machine, cached, name, mode):
    (machine / name).chmod(mode)
    with pytest.raises(LocalPostgresError, match="another user can change"):
        binaries.find_bin_dir(None)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("name", ["shared", "shared/cache"])
def test_a_cache_that_another_user_made_is_refused(machine, cached, name):
    os.chown(machine / name, pwd.getpwnam("nobody").pw_uid, -1)
    with pytest.raises(LocalPostgresError, match="another user can change"):
        binaries.find_bin_dir(None)


def test_two_processes_download_one_server_under_umask_077(open_dir, python):
    home = directories.cache_home().resolve()
    version = next(
        version
        for version in reversed(binaries.VERSIONS)
        if binaries.find_bin_dir(version).is_relative_to(home)  # so not an installed one
    )
    cache = open_dir / "cache"
    prefix = cache / f"postgresql-{version}"
    directories.make_reachable(prefix)
    (prefix / "left-by-an-interrupted-download").touch()
    (cache / "downloads").symlink_to(home / "downloads")  # spares the network on later runs

    source = """
        import sys, psycopg
        from trunkline.local import temporary_postgres

        with temporary_postgres(version=int(sys.argv[1])) as server:
            with psycopg.connect(server.dsn) as conn:
                conn.execute("do $$ begin perform now() at time zone 'Europe/Berlin'; end $$")
                print(conn.info.server_version // 10000, server.bin_dir)
    """
    env = os.environ | {"TRUNKLINE_CACHE_DIR": str(cache)}
    racers = [python(source, version, env=env, umask=0o077) for _ in range(2)]
    outputs, notes = zip(*(racer.communicate() for racer in racers), strict=True)

    assert outputs == (f"{version} {prefix}/bin\n",) * 2, notes
    assert "".join(notes).count("Downloading") == 1
    assert not (prefix / "left-by-an-interrupted-download").exists()
