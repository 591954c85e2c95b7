import os
import pwd
import socket
import stat

import psycopg
import pytest

from trunkline.errors import TrunklineError
from trunkline.local import LocalPostgres, LocalPostgresError, temporary_postgres

only_as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture(scope="module")
def server():
    with temporary_postgres({"application_name": "two words, one 'quote'"}) as server:
        yield server


def scalar(server, query):
    with psycopg.connect(server.dsn) as conn:
        return conn.execute(query).fetchone()[0]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("is_superuser", "on"),
        ("server_encoding", "UTF8"),
        ("fsync", "on"),
        ("listen_addresses", "127.0.0.1"),
        ("unix_socket_directories", ""),
        ("application_name", "two words, one 'quote'"),
    ],
)
def test_settings(server, setting, value):
    assert scalar(server, f"show {setting}") == value


def test_a_wrong_password_is_refused(server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(server.dsn, password="wrong")
    methods = scalar(server, "select array_agg(distinct auth_method) from pg_hba_file_rules")
    assert methods == ["scram-sha-256"]


def test_files_are_closed_to_other_users(open_dir):
    umask = os.umask(0)
    try:
        with LocalPostgres(open_dir / "db") as server:
            modes = {path.name: path.stat().st_mode & 0o077 for path in server.data_dir.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {"address.json": 0, "cluster": 0, "lock": 0, "postgres.log": 0}
    assert stat.S_IMODE(server.data_dir.stat().st_mode) in (0o700, 0o711)


@pytest.mark.parametrize(("mode", "crashed"), [("fast", False), ("immediate", True)])
def test_data_and_address_survive_a_restart(server, mode, crashed):
    dsn = server.dsn
    with psycopg.connect(dsn) as conn:
        conn.execute(f"create table kept_{mode} as select 118 as id")
    server.restart(mode=mode)
    assert server.dsn == dsn
    assert scalar(server, f"select id from kept_{mode}") == 118
    assert ("automatic recovery" in server.log_file.read_text()) is crashed


def test_a_directory_has_one_server(server):
    with pytest.raises(TrunklineError, match="already running"):
        LocalPostgres(server.data_dir).start()
    assert scalar(server, "select 1") == 1


def test_a_taken_port_is_reported_and_can_be_changed(open_dir):
    with LocalPostgres(open_dir) as first:
        old_port = first.port
    with socket.create_server(("127.0.0.1", old_port)):
        with pytest.raises(LocalPostgresError, match=f"Port {old_port} is in use"):
            first.start()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            new_port = probe.getsockname()[1]
        with LocalPostgres(open_dir, settings={"port": str(new_port)}) as moved:
            assert scalar(moved, "show port") == str(new_port)
    with LocalPostgres(open_dir) as again:
        assert again.dsn == moved.dsn


def test_a_failed_start_gives_the_reason_and_frees_the_directory(open_dir):
    with pytest.raises(LocalPostgresError, match='unrecognized configuration parameter "nope"'):
        LocalPostgres(open_dir, settings={"nope": "1"}).start()
    with LocalPostgres(open_dir) as server:
        assert scalar(server, "select 1") == 1


def test_a_cluster_keeps_its_major_version(open_dir):
    with LocalPostgres(open_dir) as server:
        major = int(scalar(server, "show server_version_num")) // 10000
    with pytest.raises(LocalPostgresError, match=f"holds a PostgreSQL {major} database"):
        LocalPostgres(open_dir, version=14 if major != 14 else 15).start()


def test_a_directory_with_other_files_is_left_alone(open_dir):
    (open_dir / "notes.txt").touch()
    with pytest.raises(LocalPostgresError, match="holds other files"):
        LocalPostgres(open_dir).start()
    assert [path.name for path in open_dir.iterdir()] == ["notes.txt"]
    assert stat.S_IMODE(open_dir.stat().st_mode) == 0o755


def test_bad_arguments(open_dir):
    (open_dir / "file").touch()
    with pytest.raises(LocalPostgresError, match="Not a directory"):
        LocalPostgres(open_dir / "file" / "db").start()
    with pytest.raises(LocalPostgresError, match="port must be"):
        LocalPostgres(open_dir, settings={"port": "0"})
    with pytest.raises(LocalPostgresError, match="mode must be"):
        LocalPostgres(open_dir).stop("smart")
    with pytest.raises(LocalPostgresError, match="Call start"):
        _ = LocalPostgres(open_dir).dsn


def test_under_umask_077(open_dir):
    umask = os.umask(0o077)
    try:
        with LocalPostgres(open_dir / "new" / "parents" / "db") as server:
            assert scalar(server, "select 1") == 1
    finally:
        os.umask(umask)


@only_as_root
def test_root_runs_the_server_as_nobody(server):
    assert (server.data_dir / "cluster/postmaster.pid").owner() == "nobody"


@only_as_root
def test_root_is_told_when_nobody_cannot_reach_the_data(open_dir):
    open_dir.chmod(0o700)
    with pytest.raises(LocalPostgresError, match="nobody cannot enter"):
        LocalPostgres(open_dir / "db").start()


@only_as_root
def test_another_users_directory_is_refused(open_dir):
    os.chown(open_dir, pwd.getpwnam("nobody").pw_uid, -1)
    with pytest.raises(LocalPostgresError, match="belongs to another user"):
        LocalPostgres(open_dir).start()


@only_as_root  # for anyone else, every other test shows this
def test_an_ordinary_user_runs_the_server_as_themselves(server, python):
    # Python itself may be in root's home, so the imports come before the change of user.
    process = python(
        """
        import os, pwd, psycopg
        from trunkline.local import temporary_postgres

        user = pwd.getpwnam("daemon")
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        with temporary_postgres() as server, psycopg.connect(server.dsn) as conn:
            print((server.data_dir / "cluster/postmaster.pid").owner())
            print(oct(server.data_dir.stat().st_mode & 0o777))
            print(conn.execute("select 118").fetchone()[0])
        """,
        env={"PATH": f"{server.bin_dir}:{os.defpath}"},
    )
    output, errors = process.communicate()
    assert output.split() == ["daemon", "0o700", "118"], errors
