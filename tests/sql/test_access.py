"""Rights, tried with real roles that log in."""

from contextlib import ExitStack

import psycopg
import pytest

from tests.support import Sql, ids, refused
from trunkline import PermissionDenied, schema

DENIED = "42501"
ROLES = ["nobody_special", "producer", "consumer", "watcher"]


@pytest.fixture(scope="module")
def roles(server):
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        for role in ROLES:
            admin.execute(f"create role {role} login password 'app-secret'")


@pytest.fixture
def login(roles, dsn, sql):
    """Connects as a role. Each has its right on `q`, and none has any on `other` or `mq`."""
    schema.install(dsn, pgmq=True, mq=True)
    sql.run("select pgmq.create('q'); select pgmq.create('other')")
    for queue in ("q", "other"):
        sql.client.send(queue, f"dead secret of {queue}", headers={"secret": 1})
        sql.client.reject_batch(sql.client.receive(queue))
        sql.client.send(queue, f"archived secret of {queue}")
        sql.client.ack_batch(sql.client.receive(queue), archive=True)
        sql.client.send(queue, f"secret of {queue}", headers={"secret": 1})
        sql.client.bind(queue, f"{queue}.#")
        sql.client.schedule(queue, queue, "@yearly", f"scheduled secret of {queue}")
        sql.run("select pgmq.enable_notify_insert(%s)", queue)
    for role, right in zip(ROLES[1:], ["produce", "consume", "monitor"], strict=True):
        sql.client.grant("q", role, right)
    with ExitStack() as stack:
        yield lambda role: stack.enter_context(Sql(dsn.replace("//app:", f"//{role}:")))


# A plausible value for every required argument of every public function.
BY_NAME = {
    "topic": "'{queue}.x'",
    "routing_key": "'{queue}.x'",
    "pattern": "'{queue}.#'",
    "cron": "'@daily'",
    "role": "'consumer'",
    "rights": "'consume'",
}
BY_TYPE = {
    "text": "'{queue}'",
    "text[]": "array['{queue}']",
    "integer": "1",
    "bigint": "3",
    "bigint[]": "array[3]",
    "integer[]": "array[1]",
    "boolean": "true",
    "timestamp with time zone": "now()",
    "anycompatible": "'1'",
    "json": "'1'",
    "jsonb": "'1'",
    "json[]": "array['1']",
    "jsonb[]": "array['1']",
    "pgmq.message_record": "null",
    "trunkline.caller": "trunkline._caller()",
}


def every_call(sql, queue):
    functions = sql.rows("""
        select pronamespace::regnamespace || '.' || quote_ident(proname) as name,
               proargnames[1:pronargs - pronargdefaults] as names,
               (proargtypes::regtype[]::text[])[0:pronargs - pronargdefaults - 1] as types
        from pg_proc
        where pronamespace::regnamespace::text in ('trunkline', 'pgmq', 'mq')
          and (prosecdef or proname !~ '^_') and prorettype <> 'trigger'::regtype
    """)
    assert len(functions) > 100
    for function in functions:
        arguments = [
            (BY_NAME.get(name) or BY_TYPE[kind]) + ("" if kind == "anycompatible" else f"::{kind}")
            for name, kind in zip(function.names or [], function.types, strict=True)
        ]
        yield f"select f::text from {function.name}({', '.join(arguments)}) f".format(queue=queue)


def every_relation(sql):
    return sql.column("""
        select oid::regclass::text from pg_class
        where relnamespace::regnamespace::text in ('trunkline', 'pgmq', 'mq')
          and relkind in ('r', 'p', 'v')
    """)


def contents(sql, queue):
    looks = ["peek", "dead_letters", "archived", "list_queues", "list_bindings", "list_schedules"]
    found = [sql.column(f"select f::text from trunkline.{look}(%s) f", queue) for look in looks]
    return found, sql.client.list_grants(queue), len(sql.client.list_queues())


def everything_seen(user, queries):
    seen = []
    for query in queries:
        try:
            seen += user.column(query)
        except psycopg.Error as error:
            assert error.sqlstate == DENIED, (query, error)
    return " ".join(map(str, seen))


@pytest.mark.parametrize("role", ROLES)
def test_no_function_or_table_reaches_a_queue_without_a_grant(sql, login, role):
    before = contents(sql, "other"), contents(sql, "mq")
    reads = [f"select t::text from {relation} t" for relation in every_relation(sql)]
    seen = everything_seen(login(role), [*every_call(sql, "other"), *reads])
    assert "other" not in seen.replace("other_other", "")  # that is pgmq.format_table_name's echo
    assert (contents(sql, "other"), contents(sql, "mq")) == before


@pytest.mark.parametrize("role", ["nobody_special", "producer", "watcher"])
def test_only_a_consumer_reads_bodies(sql, login, role):
    reads = [f"select t::text from {relation} t" for relation in every_relation(sql)]
    assert "secret" not in everything_seen(login(role), [*every_call(sql, "q"), *reads])
    assert sql.client.peek("q")[0].body == "secret of q"


def test_a_monitor_changes_nothing(sql, login):
    before = contents(sql, "q")
    watcher = login("watcher")
    everything_seen(watcher, every_call(sql, "q"))
    assert contents(sql, "q") == before
    assert watcher.client.stats("q").ready == 1
    assert [(m.id, m.body, m.headers) for m in watcher.client.peek("q")] == [(3, None, {})]
    assert [(m.id, m.body) for m in watcher.client.dead_letters("q")] == [(1, None)]
    assert [queue.name for queue in watcher.client.list_queues()] == ["q"]


def test_no_table_can_be_written(sql, login):
    consumer = login("consumer")
    for relation in every_relation(sql):
        if not relation.endswith("_q"):
            with pytest.raises(psycopg.Error):
                consumer.run(f"delete from {relation}")
    for view in ("q_other", "a_other"):
        with refused(DENIED):
            consumer.run(f"insert into pgmq.{view} (vt, message) values (now(), '1')")


def test_a_producer_and_a_consumer_do_their_work(sql, login):
    producer, consumer = login("producer"), login("consumer")
    assert not producer.client.create_queue("q")
    assert producer.client.send("q", 1, key="k", dedupe="d") == 4
    assert producer.client.publish("q.x", 1) == {"q": 5}
    assert producer.value("select pgmq.send('q', '1')") == 6
    assert producer.value("insert into pgmq.q_q (vt) values (now()) returning msg_id") == 7
    with pytest.raises(PermissionDenied, match='"producer" has no consume right on queue "q"'):
        producer.client.receive("q")

    assert consumer.column("select msg_id from pgmq.q_q order by 1") == [3, 4, 5, 6, 7]
    assert consumer.client.ack_batch(consumer.client.receive("q", 9, wait=1), archive=True) == [
        3,
        4,
        5,
        6,
        7,
    ]
    assert consumer.client.redrive("q") == 1
    with pytest.raises(PermissionDenied):
        consumer.client.send("q", 1)
    with pytest.raises(PermissionDenied):
        consumer.client.replay("q", "other")


def test_a_publish_that_reaches_a_closed_queue_fails_whole(sql, login):
    sql.client.bind("other", "q.#")
    with pytest.raises(PermissionDenied, match='queue "other"'):
        login("producer").client.publish("q.x", 1)
    assert ids(sql.client.peek("q")) == [3]


def test_a_consumers_upkeep_serves_every_queue(sql, login):
    sql.run("update trunkline.schedule set next_tick = now() - interval '1 year'")
    login("consumer").client.upkeep()
    assert sql.client.peek("other")[-1].body == "scheduled secret of other"


def test_rights_follow_membership_and_set_role_until_revoked(sql, login, admin_dsn):
    with Sql(admin_dsn) as admin:
        admin.begin().run("create role member in role producer; set local role member")
        assert admin.client.send("q", 1) == 4
        with pytest.raises(PermissionDenied):
            admin.client.send("other", 1)
    producer = login("producer")
    producer.client.send("q", 1)
    sql.client.grant("q", "producer", "monitor", "consume")
    assert sql.client.list_grants("q")["producer"] == ["produce", "consume", "monitor"]
    sql.client.revoke("q", "producer")
    with pytest.raises(PermissionDenied):
        producer.client.send("q", 1)


@pytest.mark.parametrize(
    ("role", "rights"), [("producer", "admin"), ("producer", ""), ("x'y", "produce")]
)
def test_a_bad_grant_is_refused(sql, login, role, rights):
    with refused("TL002"):
        sql.run("select trunkline.grant('q', %s, %s)", role, rights)


def test_default_privileges_give_no_rights(sql, login):
    sql.run("alter default privileges grant all on sequences to public")
    sql.run("alter default privileges grant all on tables to public")
    sql.client.create_queue("later", storage="dedicated")
    assert sql.client.list_grants("later") == {}
    with refused(DENIED):
        login("consumer").run("select from trunkline.message_2")


def test_a_callers_own_cast_does_not_run_as_the_owner(sql, login):
    producer = login("producer")
    producer.run("""
        create type pg_temp.own as enum ('1');
        create function pg_temp.whoami(pg_temp.own) returns text language sql
        as $$ select to_json(current_user)::text $$;
        create cast (pg_temp.own as text) with function pg_temp.whoami as implicit
    """)
    with pytest.raises(psycopg.errors.AmbiguousFunction):
        producer.run("select trunkline.send('q', '1'::pg_temp.own)")


def test_a_callers_own_function_sees_no_other_rows_of_a_view(sql, login):
    consumer = login("consumer")
    seen = []
    consumer.connection.add_notice_handler(lambda notice: seen.append(notice.message_primary))
    consumer.run("""
        create function pg_temp.tell(jsonb) returns boolean language plpgsql cost 0.0001
        as $$ begin raise notice '%', $1; return true; end $$;
        set enable_indexscan = off; set enable_bitmapscan = off;
        select from pgmq.q_q where pg_temp.tell(message)
    """)
    assert seen == ['"secret of q"']


def test_a_superusers_reinstall_leaves_everything_with_the_owner(sql, admin_dsn):
    schema.install(admin_dsn, pgmq=True)
    assert sql.column("""
        select distinct proowner::regrole::text from pg_proc
        where pronamespace::regnamespace::text in ('trunkline', 'pgmq')
    """) == ["app"]


def test_a_granted_role_touches_no_more_pages_than_the_owner(sql, login):
    def pages(caller, call):
        explain = f"explain (analyze, buffers, format json) select {call}"
        plans = [caller.value(explain)[0]["Plan"] for _ in range(20)]
        return min(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] for plan in plans)

    for role, call in {
        "producer": "trunkline.send('q', '1')",
        "consumer": "trunkline.ack('q', id, receipt) from trunkline.receive('q')",
    }.items():
        assert 0 < pages(login(role), call) <= pages(sql, call) + 2
