"""The query protocol: form fields in, XML out. In between, requests look as they do in JSON."""

from typing import Any
from xml.sax.saxutils import escape

from trunkline.sqs.protocol.errors import SqsError

Fields = list[tuple[str, str]]

_MOST_FIELDS = 1000  # a full batch with every attribute has under 400
_DEEPEST = 8
_NAMESPACE = 'xmlns="http://queue.amazonaws.com/doc/2012-11-05/"'

# A list or map has a singular name here, and its items are numbered.
_LISTS = {
    "AttributeName": "AttributeNames",
    "MessageAttributeName": "MessageAttributeNames",
    "MessageSystemAttributeName": "MessageSystemAttributeNames",
    "StringListValue": "StringListValues",
    "BinaryListValue": "BinaryListValues",
    "TagKey": "TagKeys",
    "SendMessageBatchRequestEntry": "Entries",
    "DeleteMessageBatchRequestEntry": "Entries",
    "ChangeMessageVisibilityBatchRequestEntry": "Entries",
}
_LISTS |= {plural: plural for plural in _LISTS.values()}
_MAPS = {
    "Attribute": "Name",
    "MessageAttribute": "Name",
    "MessageSystemAttribute": "Name",
    "Tag": "Key",
}
_ITEMS = {
    "QueueUrls": "QueueUrl",
    "queueUrls": "QueueUrl",
    "Messages": "Message",
    "Failed": "BatchResultErrorEntry",
    "Results": "ListMessageMoveTasksResultEntry",
}


def _malformed(reason: str) -> SqsError:
    return SqsError("MalformedQueryString", reason)


def _unquote(quoted: bytes) -> str:
    """Unlike urllib's, this makes no object for each escape, and refuses a broken one."""
    escaped = quoted.replace(b"+", b" ").replace(b"\\", b"\\\\").replace(b"%", b"\\x")
    return escaped.decode("unicode_escape").encode("latin-1").decode()


def split(form: bytes) -> Fields:
    if form.count(b"&") >= _MOST_FIELDS:
        raise _malformed(f"A request takes at most {_MOST_FIELDS} parameters.")
    pairs = (field.partition(b"=") for field in form.split(b"&") if field)
    try:
        return [(_unquote(name), _unquote(value)) for name, _, value in pairs]
    except UnicodeError:
        raise _malformed("The parameters are not percent-encoded UTF-8.") from None


def nest(fields: Fields) -> dict[str, Any]:
    """Turn `Tag.1.Key=a&Tag.1.Value=b` into {"Tags": {"a": "b"}}, and so on."""
    tree: dict[str, Any] = {}
    for name, value in fields:
        *path, leaf = name.split(".", _DEEPEST)
        node = tree
        for step in path:
            node = node.setdefault(step, {})
            if not isinstance(node, dict):
                break
        if not isinstance(node, dict) or leaf in node or len(path) == _DEEPEST:
            raise _malformed(f"The parameter {name} is too deep, or clashes with another.")
        node[leaf] = value
    request: dict[str, Any] = _rename(tree)
    if request.get("Action") == "CreateQueue":
        request["tags"] = request.pop("Tags", None)
    return request


def _rename(node: Any) -> Any:
    if isinstance(node, str):
        return node
    renamed: dict[str, Any] = {}
    for name, child in node.items():
        if name in _LISTS:
            renamed[_LISTS[name]] = _items(child)
        elif (singular := name.removesuffix("s")) in _MAPS:
            renamed[f"{singular}s"] = _map(singular, _items(child))
        else:
            renamed[name] = _rename(child)
    return renamed


def _items(node: Any) -> list[Any]:
    if isinstance(node, dict) and all(number.isdecimal() for number in node):
        return [_rename(node[number]) for number in sorted(node, key=lambda n: (len(n), n))]
    return [_rename(node)] if node else []  # a single item may go without a number


def _map(name: str, items: list[Any]) -> dict[str, Any]:
    key = _MAPS[name]
    if not all(isinstance(item, dict) and isinstance(item.get(key), str) for item in items):
        raise _malformed(f"Each {name} needs a {key}.")
    pairs = {item[key]: item.get("Value", "") for item in items}
    if len(pairs) < len(items):
        raise _malformed(f"Each {name} needs a {key} of its own.")
    return pairs


def _elements(name: str, value: Any, action: str) -> str:
    if isinstance(value, list):
        item = _ITEMS.get(name, f"{action}ResultEntry")
        return "".join(_elements(item, each, action) for each in value)
    if name.endswith("s") and name[:-1] in _MAPS:
        pairs = ({_MAPS[name[:-1]]: key, "Value": each} for key, each in value.items())
        return "".join(_elements(name[:-1], pair, action) for pair in pairs)
    if isinstance(value, dict):
        text = "".join(_elements(key, each, action) for key, each in value.items())
    elif isinstance(value, str):
        text = escape(value, {"\r": "&#xD;"})  # a parser would turn a bare one into a line feed
    else:
        text = str(value).lower()
    return f"<{name}>{text}</{name}>"


def _document(root: str, content: dict[str, Any], action: str = "") -> bytes:
    inner = "".join(_elements(name, value, action) for name, value in content.items())
    return f'<?xml version="1.0"?><{root} {_NAMESPACE}>{inner}</{root}>'.encode()


def result(action: str, content: dict[str, Any] | None, request_id: str) -> bytes:
    parts = {} if content is None else {f"{action}Result": content}
    parts["ResponseMetadata"] = {"RequestId": request_id}
    return _document(f"{action}Response", parts, action)


def failure(error: SqsError, request_id: str) -> bytes:
    details = {"Type": error.fault, "Code": error.code, "Message": error.message, "Detail": ""}
    return _document("ErrorResponse", {"Error": details, "RequestId": request_id})
