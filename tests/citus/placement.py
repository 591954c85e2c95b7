"""Finding and moving shards, as an operator would."""

import itertools


class Shards:
    def __init__(self, admin):
        self.admin = admin

    def of(self, queue):
        """The shard and node of each part of a queue."""
        return self.admin.rows(
            """select p.shardid, p.nodename, p.nodeport
               from unnest(%s::integer[]) part, pg_dist_shard_placement p
               where p.shardid = trunkline._shard(part) order by part""",
            self.admin.column("select id from trunkline.home where name = %s", queue),
        )

    def move(self, shard, mode="block_writes"):
        """Move a shard to another worker."""
        self.admin.run("call citus_cleanup_orphaned_resources()")
        self.admin.run(
            """select citus_move_shard_placement(
                   p.shardid, p.nodename, p.nodeport, n.nodename, n.nodeport,
                   %s::citus.shard_transfer_mode)
               from pg_dist_shard_placement p, pg_dist_node n
               where p.shardid = %s and n.groupid > 0
                 and (n.nodename, n.nodeport) <> (p.nodename, p.nodeport) limit 1""",
            mode,
            shard,
        )

    def move_queue(self, queue, mode="block_writes"):
        for part in self.of(queue):
            self.move(part.shardid, mode)

    def queue_away_from(self, sql, queue):
        """Create a queue on another node than `queue`'s, and return its name."""
        for number in itertools.count():
            name = f"far {number}"
            sql.client.create_queue(name)
            if self.of(name)[0][1:] != self.of(queue)[0][1:]:
                return name
        raise AssertionError
