"""The requests of the SQS API. Field names are the API's, in snake case."""

from typing import Generic, TypeVar

from msgspec import Struct, field


class Shape(Struct, rename="pascal", gc=False):
    pass


class OnQueue(Shape):
    queue_url: str


class AttributeValue(Shape):
    data_type: str = ""
    string_value: str | None = None
    binary_value: bytes | None = None
    string_list_values: list[str] | None = None
    binary_list_values: list[str] | None = None


class Outgoing(Shape, kw_only=True):
    message_body: str = ""
    delay_seconds: int | None = None
    message_attributes: dict[str, AttributeValue] | None = None
    message_system_attributes: dict[str, AttributeValue] | None = None
    message_deduplication_id: str | None = None
    message_group_id: str | None = None


class SendMessage(Outgoing):
    queue_url: str


class SendEntry(Outgoing):
    id: str


class ReceiveMessage(OnQueue):
    attribute_names: list[str] | None = None
    message_system_attribute_names: list[str] | None = None
    message_attribute_names: list[str] | None = None
    max_number_of_messages: int | None = None
    visibility_timeout: int | None = None
    wait_time_seconds: int | None = None
    receive_request_attempt_id: str | None = None


class Held(Shape, kw_only=True):
    receipt_handle: str
    visibility_timeout: int | None = None


class OnMessage(Held):
    queue_url: str


class HeldEntry(Held):
    id: str


Entry = TypeVar("Entry", SendEntry, HeldEntry)


class Batch(OnQueue, Generic[Entry]):
    entries: list[Entry] = []


class GetQueueUrl(Shape):
    queue_name: str


class CreateQueue(GetQueueUrl):
    attributes: dict[str, str] | None = None
    tags: dict[str, str] | None = field(default=None, name="tags")


class GetQueueAttributes(OnQueue):
    attribute_names: list[str] | None = None


class SetQueueAttributes(OnQueue):
    attributes: dict[str, str]


class Page(Shape, kw_only=True):
    next_token: str | None = None
    max_results: int | None = None


class ListQueues(Page):
    queue_name_prefix: str | None = None


class ListSources(Page):
    queue_url: str


class TagQueue(OnQueue):
    tags: dict[str, str]


class UntagQueue(OnQueue):
    tag_keys: list[str]


class StartMove(Shape):
    source_arn: str
    destination_arn: str | None = None
    max_number_of_messages_per_second: int | None = None


class ListMoves(Shape):
    source_arn: str
    max_results: int | None = None


class CancelMove(Shape):
    task_handle: str
