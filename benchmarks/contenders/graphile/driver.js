// The jobs of a contender (see ../base.py), for Graphile Worker.
// Usage: node driver.js JOB, with the arguments as JSON on stdin and the result as JSON on stdout.

import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { Logger, makeWorkerUtils, run, runMigrations } from "graphile-worker";
import pg from "pg";

const { dsn, queue, settings, ...input } = await json(process.stdin);

// By default it prints a line for every job.
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
const options = { preset: { worker: { connectionString: dsn, logger, ...settings } } };

const nanoseconds = () => Number(process.hrtime.bigint());
const seconds = () => nanoseconds() / 1e9;

async function withSender(use) {
  const sender = await makeWorkerUtils(options);
  await sender.withPgClient((client) => client.query("select"));
  const result = await use(sender);
  await sender.release();
  return result;
}

// Starts a worker, and returns it once `record` has made an entry for `count` jobs.
async function handle(count, record) {
  const entries = [];
  const { promise: filled, resolve } = Promise.withResolvers();
  const task = async (body, helpers) => {
    if (entries.push(record(body, helpers.job)) === count) resolve();
  };
  const worker = await run({ ...options, taskList: { [queue]: task }, crontab: "" });
  await filled;
  return { worker, entries };
}

const jobs = {
  install: () => runMigrations(options),

  load: ({ bodies, count, batch }) =>
    withSender(async (sender) => {
      const specs = Array.from({ length: count }, (_, index) => ({
        identifier: queue,
        payload: bodies[index % bodies.length],
      }));
      const started = seconds();
      for (let start = 0; start < count; start += batch) {
        await sender.addJobs(specs.slice(start, start + batch));
      }
      return seconds() - started;
    }),

  async drain({ count, sql, poll }) {
    const watcher = new pg.Client(dsn);
    await watcher.connect();
    const started = seconds();
    const { worker, entries } = await handle(count, (_, job) => job.id);
    let asked;
    do {
      await sleep(poll * 1000);
      asked = seconds();
    } while ((await watcher.query(sql)).rowCount);
    await Promise.all([worker.stop(), watcher.end()]);
    return [asked - started, entries];
  },

  trickle: ({ bodies, gaps }) =>
    withSender(async (sender) => {
      for (const [index, gap] of gaps.entries()) {
        await sleep(gap * 1000);
        await sender.addJob(queue, { ...bodies[index % bodies.length], sent_ns: nanoseconds() });
      }
    }),

  async listen({ count }) {
    const { worker, entries } = await handle(count, (body) => [body.sent_ns, nanoseconds()]);
    await worker.stop();
    return entries;
  },
};

console.log(JSON.stringify((await jobs[process.argv[2]](input)) ?? null));
