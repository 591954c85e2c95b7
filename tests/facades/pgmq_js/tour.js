// Calls every method of pgmq-js on the database that the argument names.
import assert from "node:assert/strict";
import { Pgmq } from "pgmq-js";

const pgmq = await Pgmq.new(
  { connectionString: process.argv[2], ssl: false, connectionTimeoutMillis: 20000 },
  { skipExtensionCreation: true },
);
const { queue, msg } = pgmq;

await queue.create("js");
await queue.createUnlogged("scratch");
assert.deepEqual(
  (await queue.list()).map((each) => [each.name, each.isUnlogged]).sort(),
  [["js", false], ["scratch", true]],
);

assert.equal(await msg.send("js", { n: 1 }), 1);
assert.deepEqual(await msg.sendBatch("js", [2, 3, 4, 5, 6]), [2, 3, 4, 5, 6]);
assert.equal(await msg.send("js", "later", 3600), 7);

const first = await msg.read("js", 3600);
assert.deepEqual([first.msgId, first.readCount, first.message], [1, 1, { n: 1 }]);
assert.ok(first.vt > first.enqueuedAt);
assert.deepEqual((await msg.readBatch("js", 3600, 2)).map((each) => each.message), [2, 3]);
assert.equal((await msg.pop("js")).message, 4);
// It passes no types, so it cannot choose among the overloads of PGMQ 1.13.
await assert.rejects(msg.setVt("js", 1, 0), { code: "42725" });

assert.equal(await msg.archive("js", 1), true);
assert.deepEqual(await msg.archiveBatch("js", [2, 99]), [2]);
assert.equal(await msg.delete("js", 3), true);
assert.deepEqual(await msg.deleteBatch("js", [5, 99]), [5]);

const metrics = await queue.getMetrics("js");
assert.deepEqual([metrics.queueLength, metrics.totalMessages], [2, 7]);
assert.equal((await queue.getAllMetrics()).length, 2);

await queue.purge("js");
assert.equal(await msg.pop("js"), undefined);
await queue.detachArchive("js");
await queue.drop("scratch");
await pgmq.close();
