"""Bodies and attributes as SQS has them and as the engine stores them, and SQS's checksums."""

import re
from base64 import b64encode
from decimal import Decimal
from hashlib import md5
from typing import Any

import msgspec

from trunkline.sqs.protocol.errors import SqsError, invalid
from trunkline.sqs.protocol.shapes import AttributeValue

Attributes = dict[str, AttributeValue]

DEAD_LETTER_HEADER = "dead_letter"  # the engine's, so an attribute of that name is stored aside
_ASIDE = f"AWS.{DEAD_LETTER_HEADER}"

FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # what XML cannot carry
_NAME = re.compile(r"(?!aws\.|amazon\.)[\w-]+(\.[\w-]+)*", re.ASCII | re.IGNORECASE)
_TYPE = re.compile(r"(String|Number|Binary)(\..+)?", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_decode_string = msgspec.json.Decoder(str).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


def checksum(data: bytes) -> str:
    return md5(data, usedforsecurity=False).hexdigest()


def store_body(data: bytes) -> bytes:
    """JSON other than a string is stored as it is, and any other text as a JSON string."""
    if not data.lstrip().startswith(b'"'):
        try:
            _check_json(data)
        except (msgspec.DecodeError, RecursionError):
            pass
        else:
            return data
    return _encode(data.decode())


def show_body(document: str) -> str:
    """The reverse. A string that SQS could not carry stays JSON, with its quotes and escapes."""
    if document.lstrip().startswith('"'):
        try:
            text = _decode_string(document)
        except msgspec.DecodeError:  # half a surrogate pair
            text = ""
        if text and not FORBIDDEN.search(text):
            return text
    return document if document.isascii() else carriable(document)


def carriable(text: str) -> str:
    """The text, with JSON's escapes for the characters that SQS forbids."""
    return FORBIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _is_number(text: str) -> bool:
    if len(text) > 1000 or not _NUMBER.fullmatch(text):
        return False
    number = Decimal(text).copy_abs()
    digits = "".join(map(str, number.as_tuple().digits)).strip("0")
    return not number or (len(digits) <= 38 and Decimal("1e-128") <= number <= Decimal("1e126"))


def _problem(name: str, value: AttributeValue) -> str | None:
    if len(name) > 256 or not _NAME.fullmatch(name):
        return "has a name that is malformed or reserved"
    kind = len(value.data_type) <= 256 and _TYPE.fullmatch(value.data_type)
    if not kind:
        return "must have a type that starts with String, Number or Binary"
    if value.string_list_values or value.binary_list_values:
        return "has a list of values, which SQS does not implement"
    binary = kind[1] == "Binary"
    if (bool(value.binary_value), bool(value.string_value)) != (binary, not binary):
        return f"must have one value of type {kind[1]} that is not empty"
    if FORBIDDEN.search(value.data_type) or FORBIDDEN.search(value.string_value or ""):
        return "has a character that is not allowed"
    if kind[1] == "Number" and not _is_number(value.string_value or ""):
        return "must be a number of at most 38 digits, from 1e-128 to 1e126"
    return None


def check_attributes(attributes: Attributes) -> None:
    if len(attributes) > 10:
        raise invalid("A message takes at most 10 attributes.")
    for name, value in attributes.items():
        if problem := _problem(name, value):
            raise invalid(f"The message attribute '{name[:256]}' {problem}.")


def check_body(text: str) -> None:
    if not text.isprintable() and FORBIDDEN.search(text):
        raise SqsError("InvalidMessageContents", "The body has a character that is not allowed.")


def _parts(name: str, value: AttributeValue) -> tuple[bytes, bytes, bytes]:
    data = value.binary_value or (value.string_value or "").encode()
    return name.encode(), value.data_type.encode(), data


def attributes_size(attributes: Attributes) -> int:
    return sum(len(part) for pair in attributes.items() for part in _parts(*pair))


def attributes_checksum(attributes: Attributes) -> str:
    pieces = []
    for name, value in sorted(attributes.items()):
        label, kind, data = (len(part).to_bytes(4) + part for part in _parts(name, value))
        pieces += [label, kind, b"\2" if value.binary_value else b"\1", data]
    return checksum(b"".join(pieces))


def show_attribute(value: AttributeValue) -> dict[str, str]:
    if value.binary_value:
        return {"DataType": value.data_type, "BinaryValue": b64encode(value.binary_value).decode()}
    return {"DataType": value.data_type, "StringValue": value.string_value or ""}


def header_name(attribute: str) -> str:
    return _ASIDE if attribute == DEAD_LETTER_HEADER else attribute


def attribute_name(header: str) -> str:
    return DEAD_LETTER_HEADER if header == _ASIDE else header


def store_attribute(value: AttributeValue) -> Any:
    """A plain string or integer becomes just that, and the rest keep SQS's form."""
    if value.data_type == "String":
        return value.string_value
    if value.data_type == "Number" and _INTEGER.fullmatch(value.string_value or ""):
        return int(value.string_value or "")
    return show_attribute(value)


def split_headers(document: str | None) -> dict[str, str]:
    """Each header's JSON text."""
    try:
        return {name: str(raw, "utf-8") for name, raw in _decode_object(document or "{}").items()}
    except RecursionError:
        return {}


def load_attribute(name: str, document: str) -> AttributeValue | None:
    """The attribute for a header, unless its name is one that SQS does not allow."""
    try:
        if document.startswith("{"):
            value = msgspec.json.decode(document, type=AttributeValue)
        elif document.startswith('"'):
            value = AttributeValue("String", _decode_string(document))
        else:
            value = AttributeValue("Number", document)
    except (msgspec.DecodeError, RecursionError):
        value = AttributeValue()
    if not _problem(name, value):
        return value
    value = AttributeValue("String.json", show_body(document))
    return None if _problem(name, value) else value
