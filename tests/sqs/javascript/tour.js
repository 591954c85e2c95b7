// node tour.js PACKAGE ENDPOINT KEY SECRET. The SDK verifies the checksums of bodies by itself.
import assert from "node:assert/strict";

const [name, endpoint, accessKeyId, secretAccessKey] = process.argv.slice(2);
const { SQS, QueueDoesNotExist } = await import(name);
const sqs = new SQS({ endpoint, region: "us-east-1", credentials: { accessKeyId, secretAccessKey } });

const protocols = new Set();
sqs.middlewareStack.add(
  (next) => (args) => (protocols.add(args.request.headers["content-type"]), next(args)),
  { step: "finalizeRequest" },
);

async function create(QueueName, Attributes, tags) {
  const { QueueUrl } = await sqs.createQueue({ QueueName, Attributes, tags });
  const reply = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ["QueueArn"] });
  return [QueueUrl, reply.Attributes.QueueArn];
}

const [deadUrl, deadArn] = await create(`${name}-dead.fifo`, { FifoQueue: "true" });
const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: deadArn, maxReceiveCount: 1 });
const [QueueUrl] = await create(
  `${name}.fifo`,
  { FifoQueue: "true", ContentBasedDeduplication: "true", RedrivePolicy },
  { team: "a", old: "b" },
);

await sqs.untagQueue({ QueueUrl, TagKeys: ["old"] });
await sqs.tagQueue({ QueueUrl, Tags: { tier: "é" } });
assert.deepEqual((await sqs.listQueueTags({ QueueUrl })).Tags, { team: "a", tier: "é" });
await sqs.setQueueAttributes({ QueueUrl, Attributes: { VisibilityTimeout: "600" } });
assert.deepEqual((await sqs.listQueues({ QueueNamePrefix: name })).QueueUrls, [deadUrl, QueueUrl]);
assert.deepEqual((await sqs.listDeadLetterSourceQueues({ QueueUrl: deadUrl })).queueUrls, [QueueUrl]);

const MessageBody = "<é😀>\r\n&amp; +%";
const MessageAttributes = {
  bytes: { DataType: "Binary", BinaryValue: new Uint8Array([0, 255]) },
  count: { DataType: "Number", StringValue: "3" },
};
await sqs.sendMessage({ QueueUrl, MessageBody, MessageAttributes, MessageGroupId: "g" });
const sent = await sqs.sendMessageBatch({
  QueueUrl,
  Entries: [
    { Id: "good", MessageBody: "second", MessageGroupId: "g" },
    { Id: "bad", MessageBody: "no group" },
  ],
});
assert.deepEqual([sent.Successful[0].Id, sent.Failed[0].Code], ["good", "MissingParameter"]);

const everything = { MaxNumberOfMessages: 10, AttributeNames: ["All"], MessageAttributeNames: ["All"] };
const [first, second] = (await sqs.receiveMessage({ QueueUrl, ...everything })).Messages;
assert.equal(first.Body, MessageBody);
assert.deepEqual([...first.MessageAttributes.bytes.BinaryValue], [0, 255]);
assert.equal(second.Attributes.SequenceNumber, sent.Successful[0].SequenceNumber);
assert.equal(second.MessageAttributes, undefined);

const entry = ({ ReceiptHandle }) => ({ QueueUrl, Entries: [{ Id: "a", ReceiptHandle, VisibilityTimeout: 0 }] });
assert.equal((await sqs.deleteMessageBatch(entry(first))).Successful.length, 1);
assert.equal((await sqs.changeMessageVisibilityBatch(entry(second))).Successful.length, 1);
assert.equal((await sqs.receiveMessage({ QueueUrl })).Messages, undefined);

assert.ok((await sqs.startMessageMoveTask({ SourceArn: deadArn })).TaskHandle);
assert.equal((await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20 })).Messages[0].Body, "second");
const [task] = (await sqs.listMessageMoveTasks({ SourceArn: deadArn })).Results;
assert.deepEqual([task.Status, task.ApproximateNumberOfMessagesMoved], ["COMPLETED", 1]);

await sqs.purgeQueue({ QueueUrl });
await sqs.deleteQueue({ QueueUrl });
await assert.rejects(sqs.getQueueUrl({ QueueName: `${name}.fifo` }), QueueDoesNotExist);
console.log([...protocols].join());
