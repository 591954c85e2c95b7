"""`trunkline archived` and `trunkline replay`."""

from tests.backlogs import more_than_a_page
from trunkline.cli.commands import archive


def test_replay(run, client, monkeypatch):
    monkeypatch.setattr(archive, "_STRIDE", 2)
    client.create_queue("copies")
    client.send_batch("q", range(1, 10))
    client.ack_batch([m for m in client.receive("q", 9) if m.id not in (3, 4, 5)], archive=True)

    assert run("replay", "q").returncode == 5
    assert run("replay", "q", "--yes", "--until", "1h").returncode == 3
    bounds = ["--after-id", "1", "--up-to-id", "8", "--since", "1h"]
    assert [m["id"] for m in run("archived", "q", "--json", *bounds).json] == [2, 6, 7, 8]
    assert "--after-id 2" in run("archived", "q", "-n", 2).stderr
    assert (
        run("replay", "q", "--target", "copies", "--yes", "--json", *bounds).json["replayed"] == 4
    )
    assert [message.body for message in client.peek("copies")] == [2, 6, 7, 8]
    assert run("replay", "q", "--yes").stdout == "Replayed 6 messages from q to q.\n"
    assert [message.body for message in client.peek("q", after_id=9)] == [1, 2, 6, 7, 8, 9]


def test_listing_and_replay_go_on_past_a_page_that_its_size_cut_short(run, sql):
    more_than_a_page(sql, "q")
    sql.run("select trunkline.cancel(%s, id, archive => true) from generate_series(1, 34) id", "q")
    assert [row[0] for row in run("archived", "q", "-n", 50).rows[-2:]] == ["33", "34"]
    assert run("replay", "q", "--yes", "--json").json["replayed"] == 34
