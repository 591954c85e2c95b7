"""Each bad call must give its own SQLSTATE, name what is wrong, and change nothing."""

import psycopg
import pytest

# Message 1 is leased, and {r} is its receipt.
CALLS_ON_A_QUEUE = [
    *(f"{name}({{q}})" for name in ("configure_queue", "pause", "resume", "purge", "stats")),
    *(f"{name}({{q}})" for name in ("receive", "pop", "peek", "archived", "replay")),
    *(f"{name}({{q}})" for name in ("dead_letters", "redrive", "purge_dead_letters")),
    *(f"{name}({{q}}, 1, {{r}})" for name in ("ack", "retry", "extend", "release", "reject")),
    *(
        f"{name}({{q}}, array[1], array[{{r}}])"
        for name in ("ack_batch", "retry_batch", "extend_batch", "release_batch", "reject_batch")
    ),
    "settle({q}, array[1], array[{r}])",
    "exchange({q}, array[1], array[{r}])",
    "send({q}, '1')",
    "send_batch({q}, '{{}}')",
    "cancel({q}, 1)",
    "cancel_batch({q}, array[1])",
    "explain({q}, 1)",
    "bind({q}, 'a')",
    "unbind({q}, 'a')",
    "prepare_wait(array[{q}]::text[])",
]

DURATIONS = {
    "lease": [
        "create_queue('new'",
        "configure_queue('q'",
        "receive('q'",
        "extend('q', 1, {r}",
        "extend_batch('q', array[1], array[{r}]",
        "exchange('q', array[1], array[{r}]",
    ],
    "delay": [
        "send('q', '1'",
        "send_batch('q', array['1'::json]",
        "publish('t', '1'",
        "publish('unbound', '1'",
        "retry('q', 1, {r}",
        "retry('q', 99, 1",
        "release('q', 1, {r}",
    ],
    "backoff": ["configure_queue('q'"],
    "max_backoff": ["configure_queue('q'"],
    "dedupe_window": ["configure_queue('q'"],
    "rate_period": ["configure_queue('q'"],
    "within": ["prepare_wait(array['q']"],
}

COUNTS = {
    "max_messages": [
        *(f"{name}('q'" for name in ("receive", "pop", "peek", "dead_letters", "archived")),
        "replay('q'",
        "exchange('q', array[1], array[{r}]",
    ],
    "after_id": [f"{name}('q'" for name in ("peek", "dead_letters", "archived", "replay")],
    "per_key": ["receive('q'"],
}


def with_each(arguments, values):
    return {
        f"{call}, {name} => {value})": name
        for name, calls in arguments.items()
        for call in calls
        for value in values
    }


@pytest.fixture
def check(sql):
    """Takes a SQLSTATE, and calls with a word that each one's error must hold."""
    client = sql.client
    client.bind("q", "t")
    client.send_batch("q", [1, 2, 3, 4])
    held, dead, archived = client.receive("q", 3)
    client.reject(dead)
    client.ack(archived, archive=True)

    def state():
        looks = (client.peek, client.dead_letters, client.archived, client.list_bindings)
        return [look("q") for look in looks], client.list_queues()

    def check(sqlstate, calls):
        before = state()
        wrong = {}
        for call, word in calls.items():
            try:
                sql.run(f"select * from trunkline.{call}".replace("{r}", str(held.receipt)))
                wrong[call] = "accepted"
            except psycopg.Error as error:
                message = error.diag.message_primary
                if error.sqlstate != sqlstate or word not in message or len(message) > 500:
                    wrong[call] = f"{error.sqlstate}: {message}"
        assert wrong == {}
        assert state() == before

    return check


def on_queue(name):
    return [call.format(q=name, r="{r}") for call in CALLS_ON_A_QUEUE]


def test_an_unknown_queue(check):
    calls = [
        *on_queue("'Q'"),
        "list_queues('Q')",
        "list_bindings('Q')",
        "replay('q', target => 'Q')",
        "create_queue('new', dead_letter_queue => 'Q')",
    ]
    check("TL001", dict.fromkeys(calls, '"Q"'))


def test_a_null_queue(check):
    calls = [*on_queue("null"), "create_queue(null)", "drop_queue(null)", "replay(null, 'q')"]
    check("TL002", dict.fromkeys(calls, "queue"))


def test_bad_names(check):
    names = ["''", "repeat('n', 81)", "repeat('n', 100000)", r"E'a\nb'"]
    check("TL002", {f"create_queue({name})": "1 to 80" for name in names})


def test_null_negative_and_endless_durations(check):
    check("TL002", with_each(DURATIONS, ["null", "'-1 microsecond'", "'1000 years'"]))
    check("TL002", with_each(DURATIONS, ["'-1 year 361 days'"]))  # compares as a day, yet is less
    optional = {"ttl": DURATIONS["delay"][:4], "retention": ["configure_queue('q'"]}
    check("TL002", with_each(optional, ["'-1s'", "'1000 years'"]))


def test_null_and_negative_counts(check):
    check("TL002", with_each(COUNTS, ["null", "-1"]))
    check("TL002", with_each({"max_bytes": ["receive('q'"]}, ["-1"]))
    check("TL002", {f"upkeep({batch})": "batch" for batch in ("null", "0", "-1")})


def test_bad_queue_options(check):
    limits = {name: ["create_queue('new'"] for name in ("max_attempts", "max_leased", "rate_limit")}
    check("TL002", with_each(limits, ["0", "-1"]))
    check(
        "TL002",
        {
            "configure_queue('q', lease => '1s', rate_period => '0')": "rate_period",
            "configure_queue('q', dead_letter_queue => 'q')": "dead_letter_queue",
            "create_queue('new', storage => 'tape')": "storage",
            "create_queue('q', storage => 'unlogged')": "storage",
            "create_queue('new', dead_letter_queue => 'q', dead_letters_block_key => true)": "key",
        },
    )


def test_dead_letters_may_not_go_round(sql, check):
    sql.client.create_queue("a", dead_letter_queue="q")
    sql.client.create_queue("b", dead_letter_queue="a")
    check("TL002", {"configure_queue('q', dead_letter_queue => 'b')": "lead back"})


def test_bad_send_options(check):
    options = {
        "priority => null": "priority",
        "priority => 3": "priority",
        "priority => -3": "priority",
        "priority => 100000": "priority",
        "headers => '[]'": "headers",
        "key => ''": "key",
        "key => repeat('k', 1025)": "key",
        "deliver_at => 'infinity'": "deliver_at",
        "deliver_at => '20000-01-01'": "deliver_at",
        "deliver_at => now(), delay => '1s'": "deliver_at",
    }
    calls = DURATIONS["delay"][:4]
    check("TL002", {f"{c}, {option})": word for c in calls for option, word in options.items()})
    check(
        "TL002",
        {
            "send('q', null)": "body",
            "send('q', null::jsonb)": "body",
            "publish('t', null)": "bod",
            "send('q', '1', dedupe => '')": "dedupe",
            "send('q', '1', dedupe => repeat('d', 1025))": "dedupe",
            "send('q', '1', replace => true)": "dedupe",
        },
    )


def test_bad_batches(check):
    arguments = {
        "null": "bodies",
        "'{1,null}'": "bodies",
        "'{{1},{2}}'": "bodies",
        "'{1,2}', keys => '{a}'": "keys",
        "'{1,2}', keys => '{a,b}', key => 'c'": "keys",
        "'{1,2}', keys => array['a', '']": "key",
        "'{1,2}', dedupes => '{a,b,c}'": "dedupes",
        "'{1,2}', headers_each => '{}'": "headers_each",
        "'{1,2}', headers_each => '{null,1}'": "headers",
    }
    for start in ("send_batch('q'", "publish_batch('t'"):
        check("TL002", {f"{start}, {given})": word for given, word in arguments.items()})


def test_bad_ids_and_receipts(check):
    calls = {}
    for verb in ("ack", "retry", "extend", "release", "reject"):
        calls |= {
            f"{verb}('q', null, {{r}})": "id must",
            f"{verb}('q', 1, null)": "receipt must",
            f"{verb}_batch('q', null, null)": "ids",
            f"{verb}_batch('q', array[1], null)": "receipts",
            f"{verb}_batch('q', array[1, 2], array[{{r}}])": "receipts",
            f"{verb}_batch('q', array[1, null], array[{{r}}, 1])": "ids",
        }
    for verb in ("cancel", "cancel_batch", "explain", "redrive", "purge_dead_letters"):
        calls[f"{verb}('q', null)"] = "id must" if verb == "cancel" else "id"
    settle = "settle('q', array[1], array[{r}], "
    calls |= {
        settle + "'{forget}')": "outcome",
        settle + "'{null}')": "outcome",
        settle + "'{ack,ack}')": "outcomes",
        settle + "'{retry}', delays => '{-1s}')": "delay",
        settle + "'{retry}', errors => '{a,b}')": "errors",
    }
    check("TL002", calls)


def test_bad_topics_and_patterns(check):
    either = {"null": "null", "''": "1 to 255", "repeat('a', 256)": "1 to 255", "'a b'": "spaces"}
    either |= dict.fromkeys(["'a..b'", "'.a'", "'a.'"], "dots")
    patterns = either | dict.fromkeys(["'a*'", "'#a'", "'a.**'", "'a.#*.b'"], "whole words")
    topics = either | dict.fromkeys(["'a.*'", "'#'"], "wildcards")
    check("TL002", {f"bind('q', {pattern})": word for pattern, word in patterns.items()})
    check("TL002", {f"publish({topic}, '1')": word for topic, word in topics.items()})


def test_invalid_json(check):
    bodies = ["''", "'{'", "'hello'", "'NaN'", "'1 2'", "repeat('[', 1000000)", "repeat('x', 9999)"]
    starts = ("send('q'", "publish('t'")
    check("TL003", {f"{start}, {body})": "JSON" for start in starts for body in bodies})


def test_a_body_of_another_type(check):
    check("TL003", {f"send('q', {body})": "JSON" for body in ("now()", "row(1, 2)", "array[1]")})


def test_too_large(check):
    body = "to_json(repeat('x', 8388607))"
    headers = "jsonb_build_object('h', repeat('x', 1048576))"
    check(
        "TL004",
        {
            f"send('q', {body})": "8 MiB",
            f"send_batch('q', array['1', {body}])": "8 MiB",
            f"publish('t', {body})": "8 MiB",
            f"send('q', '1', {headers})": "1 MiB",
            f"send_batch('q', '{{1}}', headers_each => array[{headers}])": "1 MiB",
        },
    )


def test_too_large_when_it_comes_compressed_from_a_table(sql, check):
    sql.run("create table stored as select to_json(repeat('x', 8388607)) as body")
    sql.run("create table batches as select array[body] as bodies from stored")
    calls = ["send('q', (table stored))", "send_batch('q', (table batches))"]
    check("TL004", dict.fromkeys(calls, "8 MiB"))


def test_too_many(check):
    bodies, numbers = "array_fill('1'::json, '{10001}')", "array_fill(1::bigint, '{10001}')"
    calls = [
        *with_each({"max_messages": COUNTS["max_messages"]}, [10_001]),
        f"send_batch('q', {bodies})",
        f"publish_batch('t', {bodies})",
        f"ack_batch('q', {numbers}, {numbers})",
        f"retry_batch('q', {numbers}, {numbers})",
        f"cancel_batch('q', {numbers})",
        f"redrive('q', {numbers})",
    ]
    check("TL005", dict.fromkeys(calls, "10000"))
