"""`trunkline install`."""

import subprocess
import sys
import zipfile
from pathlib import Path

from tests.cli.commands import refusal, trunkline
from tests.support import Sql
from trunkline import Client, schema

ROOT = Path(__file__).parents[2]


def test_installing_again_keeps_the_messages(empty_dsn):
    assert "is installed" in trunkline("install", "--dsn", empty_dsn).stdout
    with Client(empty_dsn) as client:
        client.create_queue("q")
        client.send("q", "kept")
        assert trunkline("install", env={"DATABASE_URL": empty_dsn}).returncode == 0
        assert client.receive("q")[0].body == "kept"


def test_print_needs_no_database_and_psql_runs_it(server, empty_dsn):
    printed = trunkline("install", "--print")
    assert (printed.returncode, printed.stderr) == (0, "")
    psql = [server.bin_dir / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", empty_dsn]
    subprocess.run(psql, input=printed.stdout, text=True, check=True)
    with Client(empty_dsn) as client:
        assert client.create_queue("q")


def test_another_version_is_refused(sql, dsn):
    sql.run("update trunkline.installation set schema_version = 99")
    assert "schema version 99" in refusal(trunkline("install", "--dsn", dsn))


def test_a_missing_privilege_is_one_line(empty_dsn):
    with Sql(empty_dsn) as sql:
        sql.run(f"revoke create on database {sql.connection.info.dbname} from app")
    assert "permission denied" in refusal(trunkline("install", "--dsn", empty_dsn))


def package_files(parent):
    paths = (parent / "trunkline").rglob("*")
    return {p.relative_to(parent) for p in paths if p.is_file() and "__pycache__" not in p.parts}


def test_the_wheel_ships_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    assert package_files(tmp_path) == package_files(ROOT / "src")
    printed = trunkline("install", "--print", env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path)
    assert printed.stdout == schema.install_sql()
