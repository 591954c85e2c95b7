"""`trunkline topic`."""


def test_bind_publish_and_unbind(run, client):
    client.create_queue("all")
    run("topic", "bind", "q", "orders.*")
    run("topic", "bind", "all", "#")
    assert run("topic", "list").rows == [["QUEUE", "PATTERN"], ["all", "#"], ["q", "orders.*"]]
    assert [b["queue_name"] for b in run("topic", "list", "--topic", "x", "--json").json] == ["all"]

    published = run("topic", "publish", "orders.paid", "--json", stdin=b"1.10\nnull\n")
    assert published.json["sent"] == {"all": 2, "q": 2}
    assert [message.raw_body for message in client.peek("q")] == ["1.10", "null"]

    assert run("topic", "unbind", "all", "#").returncode == 5
    assert [run("topic", "unbind", "all", "#", "--yes").returncode for _ in "12"] == [0, 3]
    assert run("topic", "publish", "x", "1").returncode == 3
    assert run("topic", "publish", "x", "1", "--allow-unbound", "--json").json["sent"] == {}
    assert run("send", "q", "1", "--allow-unbound").returncode == 2
