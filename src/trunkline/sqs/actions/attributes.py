"""Queue attributes: from SQS's strings to checked values, and back."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from trunkline.sqs.actions.context import Context, from_arn, is_fifo
from trunkline.sqs.actions.sending import LARGEST
from trunkline.sqs.actions.settling import LONGEST_TIMEOUT
from trunkline.sqs.protocol.errors import SqsError, invalid

COUNTS = {
    "ApproximateNumberOfMessages",
    "ApproximateNumberOfMessagesNotVisible",
    "ApproximateNumberOfMessagesDelayed",
}

_RANGES = {
    "DelaySeconds": (0, 900),
    "MaximumMessageSize": (1024, LARGEST),
    "MessageRetentionPeriod": (60, 14 * 24 * 3600),
    "ReceiveMessageWaitTimeSeconds": (0, 20),
    "VisibilityTimeout": (0, LONGEST_TIMEOUT),
}
_FIFO_CHOICES: dict[str, dict[str, Any]] = {
    "FifoQueue": {"true": True},
    "ContentBasedDeduplication": {"true": True, "false": False},
    "DeduplicationScope": {"queue": "queue", "messageGroup": "messageGroup"},
    "FifoThroughputLimit": {"perQueue": "perQueue", "perMessageGroupId": "perMessageGroupId"},
}
# Each would promise a protection that is not there, so only the value that means "off" is taken.
_AWS_ONLY = {
    "Policy": "",
    "KmsMasterKeyId": "",
    "KmsDataKeyReusePeriodSeconds": "",
    "SqsManagedSseEnabled": "false",
}


class _Redrive(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    dead_letter_target_arn: str
    max_receive_count: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10


class _RedriveAllow(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    redrive_permission: Literal["allowAll", "denyAll", "byQueue"]
    source_queue_arns: Annotated[list[str], msgspec.Meta(max_length=10)] = []


def _read_redrive(text: str) -> dict[str, Any]:
    policy = msgspec.json.decode(text, type=_Redrive, strict=False)
    return {"queue": from_arn(policy.dead_letter_target_arn), "count": policy.max_receive_count}


def _read_redrive_allow(text: str) -> dict[str, Any]:
    policy = msgspec.json.decode(text, type=_RedriveAllow)
    if bool(policy.source_queue_arns) != (policy.redrive_permission == "byQueue"):
        raise invalid("RedriveAllowPolicy takes sourceQueueArns with byQueue, and only then.")
    queues = [from_arn(arn) for arn in policy.source_queue_arns]
    return {"permission": policy.redrive_permission, "queues": queues}


_POLICIES: dict[str, Callable[[str], dict[str, Any]]] = {
    "RedrivePolicy": _read_redrive,
    "RedriveAllowPolicy": _read_redrive_allow,
}
_READABLE = {*COUNTS, *_RANGES, *_FIFO_CHOICES, *_AWS_ONLY, *_POLICIES}
_READABLE |= {"All", "QueueArn", "CreatedTimestamp", "LastModifiedTimestamp"}


def _unknown(name: str) -> SqsError:
    return SqsError("InvalidAttributeName", f"Unknown Attribute {name}.")


def _bad_value(name: str, rule: str) -> SqsError:
    return SqsError("InvalidAttributeValue", f"Invalid value for the parameter {name}: {rule}.")


def _read_one(queue: str, name: str, text: str) -> Any:
    if name in _RANGES:
        low, high = _RANGES[name]
        if not (re.fullmatch("[0-9]{1,9}", text) and low <= int(text) <= high):
            raise _bad_value(name, f"it must be from {low} to {high}")
        return int(text)
    if name in _POLICIES:
        try:
            return _POLICIES[name](text) if text else None
        except (msgspec.DecodeError, RecursionError) as error:
            raise invalid(f"{name} is invalid: {error}") from None
    if name not in _FIFO_CHOICES or not is_fifo(queue):
        raise _unknown(name)
    for choice, value in _FIFO_CHOICES[name].items():
        if text.lower() == choice.lower():
            return value
    raise _bad_value(name, f"it must be {' or '.join(_FIFO_CHOICES[name])}")


def read(queue: str, given: dict[str, str]) -> dict[str, Any]:
    values = {}
    for name, text in given.items():
        if name in _AWS_ONLY:
            if text.lower() != _AWS_ONLY[name]:
                raise _bad_value(name, "Trunkline has no IAM or KMS, so it would protect nothing")
        elif (name, text.lower()) != ("FifoQueue", "false") or is_fifo(queue):
            values[name] = _read_one(queue, name, text)
    return values


def check_names(names: list[str]) -> None:
    for name in names:
        if name not in _READABLE:
            raise _unknown(name)


def show(context: Context, name: str, value: Any) -> str:
    if name == "RedrivePolicy":
        value = {
            "deadLetterTargetArn": context.arn(value["queue"]),
            "maxReceiveCount": value["count"],
        }
    elif name == "RedriveAllowPolicy":
        value = _RedriveAllow(value["permission"], [context.arn(q) for q in value["queues"]])
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
