"""Users' own objects and roles around a PGMQ."""

from tests.pgmq_import.installations import imported, run_import, schemas
from tests.support import refused
from trunkline import schema

OBSTACLES = {
    "create table job (id bigint constraint to_q references pgmq.q_q)": "constraint to_q",
    "alter table pgmq.q_q add constraint small check (read_ct < 9)": "constraint small",
    "create unique index once on pgmq.q_q (message)": "index pgmq.once",
    "create materialized view seen as select * from pgmq.a_q": "materialized view public.seen",
    "alter table pgmq.a_q add tenant text": "column tenant",
    "alter table pgmq.q_q enable row level security": "row-level security",
    "create publication feed for table pgmq.a_q": "publication feed",
    """create trigger mine after update on pgmq.q_q
       for each row execute function pgmq.notify_queue_listeners()""": "trigger mine",
    "select pgmq.create('twin'), pgmq.create('Twin') as b": '"Twin" and "twin"',
    "select pgmq.create('lost'); delete from pgmq.meta where queue_name = 'lost'": "pgmq.q_lost",
    "create schema pgmq_old": "Schema pgmq_old exists",
    "select trunkline.create_queue('q')": 'already has a queue named "q"',
}


def test_every_obstacle_is_named_and_nothing_changes(sql, dsn):
    schema.install(dsn)
    for statement in OBSTACLES:
        sql.run(statement)
    report = run_import(dsn)
    assert report.status == "refused"
    for words in OBSTACLES.values():
        assert sum(words in problem for problem in report.problems) == 1, (words, report.problems)
    assert len(report.problems) == len(OBSTACLES)
    assert "trunkline_import" not in schemas(sql)


def test_an_obstacle_that_appears_meanwhile_stops_the_switch(sql, dsn):
    hooks = {"Switching": lambda: sql.run("create table job (id bigint references pgmq.q_q)")}
    assert run_import(dsn, hooks).status == "refused"
    sql.run("drop table job")
    imported(dsn)


def test_views_follow_and_guests_stay(sql, dsn):
    sql.run("""
        create view backlog with (security_barrier) as select msg_id from pgmq.q_q;
        create view depth as select queue_length from pgmq.metrics_all();
        create table pgmq.mine (id serial, note text);
        create function pgmq.total() returns bigint language sql as 'select count(*) from pgmq.q_q'
    """)
    imported(dsn, drop_old=True)
    sql.run("select pgmq.send('q', '4'); insert into pgmq.mine (note) values ('kept')")
    assert sql.rows("select count(*), pgmq.total(), (table depth) from backlog") == [(4, 4, 4)]
    options = sql.value("select reloptions from pg_class where relname = 'backlog'")
    assert options == ["security_barrier=true"]


def test_a_view_that_cannot_follow_leaves_pgmq_in_service(sql, dsn):
    sql.run("create view ages as select xmin::text from pgmq.q_q")
    report = run_import(dsn)
    assert (report.status, "View public.ages" in report.problems[0]) == ("refused", True)
    assert "pgmq_old" not in schemas(sql)
    assert sql.value("select pgmq.send('q', '4')") == 4


def test_a_wrapper_goes_on_working_and_is_not_dropped(sql, dsn):
    sql.run("""
        create function next_job() returns setof pgmq.message_record language plpgsql
        as $$ begin return query select * from pgmq.read('q', 600, 1); end $$
    """)
    assert sql.value("select msg_id from next_job()") == 1
    report = imported(dsn)
    assert any("next_job" in note for note in report.notes)
    assert sql.value("select msg_id from next_job()") == 2
    report = run_import(dsn, drop_old=True)
    assert (report.old_tables, "next_job" in report.problems[0]) == ("kept", True)
    assert sql.value("select count(*) from pgmq_old.q_q") == 3


def test_grants_become_rights(sql, dsn, as_role):
    producer, consumer, outsider = (as_role(f"import_{name}") for name in ("in", "out", "other"))
    sql.run("""
        select pgmq.create('open');
        grant usage on schema pgmq to import_in, import_out;
        grant select, insert on pgmq.q_q to import_in;
        grant select, update, delete on pgmq.q_q to import_out;
        grant all on pgmq.q_open to public
    """)
    imported(dsn, {"Switching": lambda: producer.run("select pgmq.send('q', '4')")})
    assert producer.value("select pgmq.send('q', '5')") == 5
    assert consumer.column("select msg_id from pgmq.pop('q', 9)") == [1, 2, 3, 4, 5]
    assert consumer.value("select pgmq.send('open', '1')") == 1
    for connection, call in (
        (producer, "pop('q')"),
        (consumer, "send('q', '0')"),
        (outsider, "pop('open')"),
    ):
        with refused("42501"):
            connection.run(f"select pgmq.{call}")
    assert ("pg_monitor", ["monitor"]) in sql.rows("select * from trunkline.list_grants('q')")


def test_a_definer_wrapper_keeps_its_owners_rights_and_needs_no_note(sql, dsn, as_role):
    outsider = as_role("import_caller")
    sql.run("""
        create function enqueue() returns bigint language sql security definer
        as $$ select pgmq.send('q', '4') $$
    """)
    assert not [note for note in imported(dsn).notes if "enqueue" in note]
    assert outsider.value("select enqueue()") == 4


def test_a_grant_counts_only_for_roles_that_could_enter_the_schema(sql, dsn, admin, as_role):
    barred, _, member = (as_role(f"import_{name}") for name in ("barred", "entrant", "member"))
    admin.run("grant import_barred, import_entrant to import_member")
    sql.run("""
        grant all on pgmq.q_q to import_barred;
        grant usage on schema pgmq to import_entrant
    """)
    imported(dsn)
    with refused("42501"):
        barred.run("select pgmq.pop('q')")
    assert member.column("select msg_id from pgmq.pop('q')") == [1]


def test_an_administrator_imports_for_the_owner(sql, admin_dsn):
    imported(admin_dsn)
    sql.run("select pgmq.create('later')")
    assert sql.value("select pgmq.drop_queue('q')")


def test_a_role_that_could_not_enter_the_schema_gains_nothing_of_the_users(sql, dsn, as_role):
    insider, outsider = as_role("insider"), as_role("outsider")
    sql.run("""
        create function pgmq.secret() returns int language sql security definer as 'select 7';
        create table pgmq.notes as select 7 as n;
        create table pgmq.columns as select 7 as n;
        grant select on pgmq.notes to public;
        grant select (n) on pgmq.columns to outsider, insider;
        grant usage on schema pgmq to insider
    """)
    imported(dsn)
    for query in ("select pgmq.secret()", "table pgmq.notes", "select n from pgmq.columns"):
        assert insider.value(query) == 7
        with refused("42501"):
            outsider.run(query)
