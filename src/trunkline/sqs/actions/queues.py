"""The actions on queues and their tags."""

import re
from typing import Any

from trunkline.sqs.actions import attributes
from trunkline.sqs.actions.context import Context, Result, existing, from_url, is_fifo
from trunkline.sqs.protocol import contents, shapes
from trunkline.sqs.protocol.errors import SqsError, check_range, invalid

_NAME = re.compile(r"[\w-]+(\.fifo)?", re.ASCII)
_LONGEST_PAGE = 1000


def _checked_tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not 1 <= len(key) <= 128 or len(value) > 256 or contents.FORBIDDEN.search(key + value):
            raise invalid("A tag's key is 1 to 128 characters of text, and its value up to 256.")
        if key.lower().startswith("aws:"):
            raise invalid("A tag's key may not start with aws:.")
    return tags


async def create_queue(context: Context, request: shapes.CreateQueue) -> Result:
    queue, given = request.queue_name, request.attributes or {}
    if len(queue) > 80 or not _NAME.fullmatch(queue):
        raise invalid("A queue's name is 1 to 80 letters, digits, hyphens and underscores.")
    if is_fifo(queue) != (given.get("FifoQueue", "").lower() == "true"):
        raise invalid("A queue's name ends in .fifo if FifoQueue is true, and only then.")
    values, tags = attributes.read(queue, given), _checked_tags(request.tags or {})
    await context.call("create", queue, {"attributes": values, "tags": tags})
    return {"QueueUrl": context.url(queue)}


async def get_queue_url(context: Context, request: shapes.GetQueueUrl) -> Result:
    await context.call("find", existing(request.queue_name))
    return {"QueueUrl": context.url(request.queue_name)}


async def delete_queue(context: Context, request: shapes.OnQueue) -> None:
    await context.call("drop", from_url(request.queue_url))


async def purge_queue(context: Context, request: shapes.OnQueue) -> None:
    await context.call("purge", from_url(request.queue_url))


async def get_queue_attributes(context: Context, request: shapes.GetQueueAttributes) -> Result:
    queue, names = from_url(request.queue_url), request.attribute_names or []
    attributes.check_names(names)
    counts = attributes.COUNTS.intersection(names)
    values: dict[str, Any] = await context.call("describe", queue, "All" in names or bool(counts))
    if not counts <= values.keys():
        raise SqsError("AccessDenied", "Counting messages takes the monitor or consume right.")
    values["QueueArn"] = context.arn(queue)
    shown = {
        name: attributes.show(context, name, value)
        for name, value in values.items()
        if value is not None and ("All" in names or name in names)
    }
    return {"Attributes": shown} if shown else {}


async def set_queue_attributes(context: Context, request: shapes.SetQueueAttributes) -> None:
    queue = from_url(request.queue_url)
    await context.call("configure", queue, attributes.read(queue, request.attributes))


async def _list(
    context: Context, action: str, queue: str, prefix: str, page: shapes.Page
) -> tuple[list[str], Result]:
    """A page of URLs, and the token for the next if there is one."""
    check_range("MaxResults", page.max_results, 1, _LONGEST_PAGE)
    try:
        after = bytes.fromhex(page.next_token or "").decode()
    except ValueError:
        raise invalid("NextToken is not valid.") from None
    count = page.max_results or _LONGEST_PAGE
    request = {"prefix": prefix, "after": after, "count": count + 1}
    names = await context.call(action, queue, request)
    more = page.max_results and len(names) > count
    token = {"NextToken": names[count - 1].encode().hex()} if more else {}
    return [context.url(name) for name in names[:count]], token


async def list_queues(context: Context, request: shapes.ListQueues) -> Result:
    urls, token = await _list(context, "list", "", request.queue_name_prefix or "", request)
    return {"QueueUrls": urls, **token} if urls else {}


async def list_sources(context: Context, request: shapes.ListSources) -> Result:
    urls, token = await _list(context, "sources", from_url(request.queue_url), "", request)
    return {"queueUrls": urls, **token}


async def tag_queue(context: Context, request: shapes.TagQueue) -> None:
    await context.call("tag", from_url(request.queue_url), _checked_tags(request.tags))


async def untag_queue(context: Context, request: shapes.UntagQueue) -> None:
    await context.call("tag", from_url(request.queue_url), dict.fromkeys(request.tag_keys))


async def list_queue_tags(context: Context, request: shapes.OnQueue) -> Result:
    tags = await context.call("tags", from_url(request.queue_url))
    return {"Tags": tags} if tags else {}


async def refuse_permissions(context: Context, request: shapes.OnQueue) -> None:
    raise SqsError("UnsupportedOperation", "Trunkline has no IAM. Use trunkline.grant().")
