"""The facade has PGMQ's functions, types and columns."""

from importlib.resources import files

FUNCTIONS = """
    select proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile
    from pg_proc where pronamespace = 'pgmq'::regnamespace and not starts_with(proname, '_')
"""
COLUMNS = """
    select c.relname, array_agg(a.attname || ' ' || a.atttypid::regtype order by a.attnum)
    from pg_class c join pg_attribute a on a.attrelid = c.oid and a.attnum > 0
    where c.relnamespace = 'pgmq'::regnamespace and c.relkind in ('r', 'v', 'c')
      and not starts_with(c.relname, '_')
    group by 1
"""


def test_the_reference_is_the_version_that_the_docs_name():
    assert (files("pgmq") / "sql" / "VERSION").read_text().startswith("1.13.")


def test_public_functions_have_the_same_arguments_defaults_and_results(sql, real):
    expected = sorted(real.rows(FUNCTIONS))
    assert len(expected) > 60
    assert sorted(sql.rows(FUNCTIONS)) == expected


def test_tables_and_types_have_the_same_columns(sql, real):
    real.run("select pgmq.create('q')")
    expected = dict(real.rows(COLUMNS))
    assert {"q_q", "a_q", "meta", "topic_bindings", "message_record"} < expected.keys()
    assert dict(sql.rows(COLUMNS)) == expected
