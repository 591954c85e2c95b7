"""A made-up next release: a copy of the package with other tables and signatures."""

import os
import re
import shutil
from pathlib import Path

import trunkline
from tests.cli.commands import trunkline as command
from trunkline.schema import SCHEMA_VERSION

TABLE_CHANGES = """
alter table trunkline.queue add column note text default 'none';
alter table trunkline.message add column weight integer not null default 1;
create index dead_letter_died on trunkline.dead_letter (died_at) where attempt < 0;
create table trunkline.novelty (queue_id integer primary key references trunkline.queue);
create table trunkline.tally (queue_id integer primary key, total bigint);
"""
_TALLY_ON_CITUS = "('trunkline.tally', 'queue_id'), ('trunkline.novelty', null), "
_DEFINE = "create or replace function "
# Each gains an argument, which makes another function of it.
_WIDENED = ("trunkline.send", "trunkline.pause", "trunkline._require_reader", "pgmq.purge_queue")
_FUNCTION_CHANGES = {
    **{
        rf"({_DEFINE}{name}\(.*?)\)\s*returns": r"\1, added boolean default false) returns"
        for name in _WIDENED
    },
    rf"({_DEFINE}trunkline.purge\([^$]*?returns) bigint": r"\1 numeric",
    rf"{_DEFINE}trunkline.unschedule\(.*?\$\$;": "",
}


class NextRelease:
    def __init__(self, directory):
        package = directory / "trunkline"
        shutil.copytree(Path(trunkline.__file__).parent, package)
        self.version = SCHEMA_VERSION + 1
        _edit(
            [package / "client/drivers/version.py"],
            r"(?<=\nSCHEMA_VERSION = )\d+",
            str(self.version),
        )
        (package / "sql/tables/9_next.sql").write_text(TABLE_CHANGES)
        (package / f"sql/upgrades/{self.version}.sql").write_text(TABLE_CHANGES)
        _edit([package / "sql/citus/manifest.sql"], r"(?=\('trunkline.call',)", _TALLY_ON_CITUS)
        for pattern, replacement in _FUNCTION_CHANGES.items():
            _edit(_function_files(package), pattern, replacement)

        self.path = os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", "")])
        self.script = self.command("install", "--print").stdout
        self.script_with_facades = self.command("install", "--print", "--pgmq", "--mq").stdout

    def command(self, *arguments):
        return command(*arguments, env={"PYTHONPATH": self.path})


def _function_files(package):
    return [file for file in package.glob("sql/*/**/*.sql") if "citus" not in file.parts[-4:]]


def _edit(files, pattern, replacement):
    changes = 0
    for file in files:
        text, count = re.subn(pattern, replacement, file.read_text("utf-8"), flags=re.DOTALL)
        file.write_text(text, "utf-8")
        changes += count
    assert changes == 1, pattern
