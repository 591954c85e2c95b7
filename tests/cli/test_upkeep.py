"""`trunkline upkeep`, and the commands that show what upkeep and workers record."""


def test_upkeep_goes_on_until_nothing_is_due(run, client):
    for size in (10_000, 1):
        client.send_batch("q", range(size), ttl=0.001)
    assert run("queue", "history", "q", "--json").json == []
    assert {"task": "expired messages", "done": 10_001} in run("upkeep", "--json").json
    assert run("queue", "history", "q", "--span", "15m").rows[0][:2] == ["AT", "READY"]


def test_upkeep_gives_way_to_another_round(run, sql):
    sql.begin().client.upkeep()
    result = run("upkeep")
    assert (result.returncode, result.stderr) == (0, "Another round of upkeep is running.\n")


def test_workers(run, sql):
    sql.run("select trunkline.heartbeat('mailer', '{q}', '{4}')")
    [_, row] = run("workers", "--queue", "q").rows
    assert (row[:3], row[-1]) == (["mailer", "q", "4"], "yes")
