"""Citus's manifest and overrides against the engine. These run on plain PostgreSQL.

So a change to the engine that leaves Citus behind fails everywhere. docs/citus-design.md says what
to do about each failure.
"""

import hashlib
import re
from collections import Counter, defaultdict
from importlib.resources import files
from typing import NamedTuple

import pytest

from tests.support import Sql
from trunkline import schema

CITUS = files("trunkline") / "sql" / "citus"
SCHEMAS = "('trunkline', 'pgmq', 'mq')"
FUNCTIONS = f"""
    select n.nspname || '.' || p.proname as name, p.proargnames,
           coalesce(pg_get_function_sqlbody(p.oid), p.prosrc), p.xmin::text,
           pg_get_function_arguments(p.oid) || ' returns ' || pg_get_function_result(p.oid)
    from pg_proc p join pg_namespace n on n.oid = p.pronamespace where n.nspname in {SCHEMAS}
"""
RELATIONS = f"""
    select n.nspname || '.' || c.relname
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where n.nspname in {SCHEMAS} and c.relkind::text = any(%s) and not c.relispartition
"""
# The arguments that each rule for a spread queue reads by name.
NEEDS = {
    None: set(),
    "by key": {"o"},
    "by keys": {"bodies", "keys", "dedupes"},
    "by id": set(),
    "by ids": {"ids"},
    "first": set(),
    "exchange": {"ids", "max_messages"},
    "all": set(),
}


class Function(NamedTuple):
    name: str
    arguments: list
    source: str
    version: str
    header: str

    @property
    def code(self):
        return " ".join(re.sub(r"('[^']*')|--.*", r"\1", self.source).split())

    @property
    def calls(self):
        text = f"{self.header} {self.code}"
        return set(re.findall(r"\b((?:trunkline|pgmq|mq)\.\w+)\((?!\)[.'])", text))

    @property
    def tables(self):
        """Those that it reads or writes, and not those that it only uses as a type."""
        uses = r"(?:\b(?:from|join|into|update|using)|,) ((?:trunkline|pgmq)\.\w+)\b(?!\()"
        return set(re.findall(uses, self.code))

    @property
    def writes(self):
        return re.search(r"\b(insert|update|delete|nextval|setval|pg_\w*advisory\w*)\b", self.code)


class Installation:
    """The engine, and then each folder of sql/citus, as PostgreSQL reads them."""

    def __init__(self, sql):
        self.sql = sql
        sql.run("set check_function_bodies = off; set search_path = pg_catalog")
        self.engine = self.functions()
        self.added = self._load("manifest.sql", "coordinator", "generator", "nodes")
        self.tables = dict(sql.rows("select * from trunkline._table_manifest()"))
        self.manifest = sql.rows("select * from trunkline._function_manifest()")
        self.routes = {row.name: row.route for row in self.manifest}
        self.forwarded = {name for name, route in self.routes.items() if route != "coordinator"}
        self.shard_added = self._load("shard", keep=False)
        self.overrides = {
            place: self._load(f"overrides/{place}", keep=False)
            for place in ("coordinator", "shard")
        }

    def functions(self):
        return [Function(*row) for row in self.sql.rows(FUNCTIONS)]

    def _load(self, *paths, keep=True):
        """Runs these files and folders, and returns the functions that they define."""
        before = self.functions()
        with self.sql.connection.transaction(force_rollback=not keep):
            self.sql.run(f"do $load$ begin {read(*paths)} end $load$")
            return [function for function in self.functions() if function not in before]

    def reach(self, place, names):
        """The functions that run in this place when these are called there."""
        defined = by_name(self.engine + self.added + self.shard_added)
        defined |= by_name(self.overrides[place])
        if place == "coordinator":
            defined |= dict.fromkeys(self.forwarded, ())
        names, seen = set(names), set()
        while names:
            seen.add(name := names.pop())
            for function in defined.get(name, ()):
                yield function
                names |= function.calls - seen

    def on_the_coordinator(self):
        triggers = {f.name for f in self.engine + self.added if f.header.endswith(" trigger")}
        return list(self.reach("coordinator", set(self.routes) | triggers))


def read(*paths):
    return "".join(
        file.read_text("utf-8")
        for path in (CITUS.joinpath(*path.split("/")) for path in paths)
        for file in (sorted(path.iterdir(), key=str) if path.is_dir() else [path])
    )


def by_name(functions):
    found = defaultdict(list)
    for function in functions:
        found[function.name].append(function)
    return dict(found)


@pytest.fixture(scope="module")
def citus(server):
    dsn = server.dsn.rpartition("/")[0] + "/manifest"
    with Sql(server.dsn) as admin:
        admin.run("create database manifest")
        schema.install(dsn, pgmq=True, mq=True)
        with Sql(dsn) as sql:
            yield Installation(sql)
        admin.run("drop database manifest with (force)")


def test_the_manifest_has_every_public_function_once(citus):
    defined = by_name(citus.engine + citus.added)
    listed = Counter(row.name for row in citus.manifest)
    assert [name for name in defined if "._" not in name and name not in listed] == []
    assert [name for name, times in listed.items() if times > 1 or name not in defined] == []


def test_the_manifest_has_every_table(citus):
    assert set(citus.tables) == set(citus.sql.column(RELATIONS, ["r", "p"]))


def test_a_distributed_table_has_its_column_and_no_foreign_key(citus):
    assert not citus.sql.column(
        """select m.name from trunkline._table_manifest() m
           where m.shard_by not in (
                     select attname from pg_attribute where attrelid = m.name::regclass)
              or m.shard_by is not null and exists (
                     select from pg_constraint k
                     where k.contype = 'f' and m.name::regclass in (k.conrelid, k.confrelid))"""
    )


def test_each_rule_is_known_and_fits_its_function(citus):
    defined = by_name(citus.engine + citus.added)
    [scatter], [merge] = defined["trunkline._scatter"], defined["trunkline._merge"]
    for row in citus.manifest:
        assert row.route in ("coordinator", "write", "read"), row
        if row.route == "coordinator":
            assert row.spread is row.merge is None, row
            continue
        assert row.spread is None or f"when '{row.spread}'" in scatter.code, row
        assert row.merge is None or f"'{row.merge}'" in merge.code, row
        [function] = defined[row.name]
        assert row.name.startswith("trunkline."), row
        assert re.match(r"q trunkline\.queue\b|queue text\b.* caller ", function.header), row
        assert NEEDS[row.spread] <= set(function.arguments), row


def test_on_the_coordinator_the_engine_touches_no_distributed_table(citus):
    """Citus would apply one shard's row addresses to every shard."""
    distributed = {name for name, column in citus.tables.items() if column}
    assert not {
        (function.name, table)
        for function in citus.on_the_coordinator()
        if function in citus.engine
        for table in function.tables & distributed
    }


def test_on_a_shard_nothing_touches_a_table_of_the_coordinator(citus):
    absent = {name for name, column in citus.tables.items() if not column}
    absent |= set(citus.sql.column(RELATIONS, ["v"]))
    absent -= {"trunkline.queue"}  # A shard has the rows of its own queues.
    assert not {
        (function.name, table)
        for function in citus.reach("shard", citus.forwarded)
        for table in function.tables & absent
    }


def test_nothing_notifies_on_a_shard(citus):
    """Nobody listens there, and the node could not prepare its transaction."""
    notifying = {f.name for f in citus.reach("shard", citus.forwarded) if "pg_notify(" in f.code}
    assert notifying == {"trunkline._notify"}  # by _send, but only for over 100 queues at once


def test_what_travels_as_a_read_writes_nothing(citus):
    reads = {name for name, route in citus.routes.items() if route == "read"}
    reads -= {"trunkline._ready_in"}  # All that it may write is a watermark, which is a cache.
    assert not {function.name for function in citus.reach("shard", reads) if function.writes}


def test_the_coordinator_calls_each_internal_function_that_is_forwarded(citus):
    called = set().union(*(function.calls for function in citus.on_the_coordinator()))
    assert not {name for name in citus.forwarded - called if "._" in name}


def test_every_function_that_citus_calls_exists(citus):
    own = citus.added + citus.shard_added + [f for each in citus.overrides.values() for f in each]
    known = set(by_name(citus.engine + own)) | {"trunkline._stamp"}  # which the installer writes
    assert not {(function.name, name) for function in own for name in function.calls - known}


def test_only_an_override_takes_the_name_of_one_of_the_engines_functions(citus):
    assert not by_name(citus.added + citus.shard_added).keys() & by_name(citus.engine)


@pytest.mark.parametrize("place", ["coordinator", "shard"])
def test_each_override_was_written_for_the_function_as_it_now_is(citus, place):
    """An override has the same header, and names a hash of the code that it replaces."""
    originals = {(function.name, function.header): function for function in citus.engine}
    drifted = []
    for override in citus.overrides[place]:
        if original := originals.get((override.name, override.header)):
            mark = f"-- replaces {hashlib.sha256(original.code.encode()).hexdigest()[:8]}"
            if mark not in override.source:
                drifted.append(f"{override.name} has changed: check its override, then put {mark}")
        else:
            drifted.append(f"{override.name} has no original with the same arguments and result")
    assert citus.overrides[place]
    assert not drifted, "\n".join(drifted)


def test_each_override_is_reached(citus):
    reached = {
        "coordinator": citus.on_the_coordinator(),
        "shard": list(citus.reach("shard", citus.forwarded)),
    }
    assert not {
        (place, override.name)
        for place, overrides in citus.overrides.items()
        for override in overrides
        if override not in reached[place]
    }


def test_the_script_for_a_shard_loads_and_changes_nothing_outside_its_schemas(citus):
    sql, before = citus.sql, citus.functions()
    with sql.connection.transaction(force_rollback=True):
        script = sql.value("select trunkline._shard_script(%s)", read("shard", "overrides/shard"))
        sql.run(script.replace("_SHARD", ""))
        assert citus.functions() == before
        entries = "select to_regproc('trunkline_code.' || entry) from trunkline._forwarded()"
        assert None not in sql.column(entries)
