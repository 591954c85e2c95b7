"""Keeping a message's contents out of its errors, which roles that may not read bodies can read.

A program's own words are left as it wrote them. Python and libraries quote what they were given,
which nobody chose to show, so each value of the message is taken out of their words.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from opcode import opmap
from typing import Any
from urllib.parse import quote

import msgspec

from trunkline.errors import chain_of

HIDDEN = "<hidden>"

_LONGEST = 8000  # of an error's characters. Half as many are stored.
_START = 24  # a long value is found by this many characters, because it may be quoted in part
_JSON_SCALAR = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*:)?|(\d[\d.eE+-]*)')
_QUOTED = re.compile(r"""(?<!\w)(['"`])(.+?)\1(?!\w)""")
_is_field_name = re.compile(r"[@$]?(?:[^\W\d]|-){1,40}(?:\d{1,3}(?:[^\W\d]|-){0,40})?").fullmatch


class Contents:
    """The values in some JSON documents, and those of their keys that look like data."""

    def __init__(self, documents: Iterable[str]) -> None:
        self._documents = list(documents)
        self._found: dict[bool, set[str]] = {}

    def hidden_in(self, text: str, error: BaseException, *, own: bool = False) -> str:
        """`text` describes `error`. `own` says that its words are the program's, whoever raised."""
        chain = chain_of(error)
        if _is_pydantic(error) or isinstance(error, msgspec.ValidationError):
            return text.replace(str(error), self.cause_of(error))
        for link in chain[1:]:
            if not _is_own(link) and (words := _words(link)) and words in text:
                text = text.replace(words, self.cause_of(link))
        if (own or _is_own(error)) and not any(map(_is_pydantic, chain)):
            return text
        return self._hide(text)

    def cause_of(self, error: BaseException) -> str:
        """An error's words with no value in them. A validation error keeps its fields' names."""
        if _is_pydantic(error):
            return self._of_pydantic(error)
        if not isinstance(error, msgspec.ValidationError):
            return self._hide(_words(error))
        words, at, path = str(error).rpartition(" - at `")
        if not at:
            words, path = path, ""
        if error.__cause__:  # from a nested model, or from the type's own check
            words = self.cause_of(error.__cause__)
        elif found := re.match(r"Invalid (enum )?value ", words):
            words = found[0] + HIDDEN
        elif found := re.match(r"(Object contains unknown field) `(.*)`", words, re.DOTALL):
            words = words if _is_field_name(found[2]) else f"{found[1]} {HIDDEN}"
        return words + at + path

    def _of_pydantic(self, error: Any) -> str:
        problems = []
        for problem in error.errors(include_input=False)[:20]:
            words = problem["msg"]
            # The rest are fixed sentences, in which a number is the model's limit.
            if "url" not in problem or problem.get("ctx", {}).keys() & {"error", "reason", "tag"}:
                words = self._hide(words)
            path = ".".join(map(self._step, problem["loc"]))
            problems.append(f"{path}{': ' * bool(path)}{words} [type={problem['type']}]")
        return f"{error.title} is not valid: {'; '.join(problems)}"

    def _step(self, step: str | int) -> str:
        """One step of a path: a field, a position, or a dictionary's key."""
        if isinstance(step, int):
            return str(step) if step < 1000 else self._hide(str(step))
        return step if _is_field_name(step) else self._hide(step)

    def _values(self, in_urls: bool) -> set[str]:
        """Read with no decoder, since the body may be one that Python cannot decode."""
        values = set()
        for document in self._documents:
            for text, colon, number in _JSON_SCALAR.findall(document):
                if not (colon and _is_field_name(text)):
                    values.add(text or number)
        return {form for value in values - {""} for form in _forms(value, in_urls)}

    def _hide(self, text: str) -> str:
        if len(text) > _LONGEST:
            text = text[:_LONGEST].rpartition(" ")[0]  # so that no value is cut in two
        if (in_urls := "%" in text) not in self._found:
            self._found[in_urls] = self._values(in_urls)
        values = self._found[in_urls]
        hidden = bytearray(len(text))
        for value in values:
            if len(value) > 2 and value[:_START] in text:
                for start, end in _places(value, text):
                    hidden[start:end] = b"\1" * (end - start)
        together = "\0".join(values)
        for found in _QUOTED.finditer(text):  # a short value, or a piece of one
            if found[2] in values or (not _is_field_name(found[2]) and found[2] in together):
                hidden[found.start(2) : found.end(2)] = b"\1" * len(found[2])
        shown = [text[slice(*run.span())] for run in re.finditer(b"^\0*|(?<=\1)\0+", hidden)]
        return HIDDEN.join(shown) + HIDDEN * hidden.endswith(b"\1")


def _forms(escaped: str, in_urls: bool) -> set[str]:
    """The ways in which the text between two JSON quotes may be printed."""
    if escaped.isascii() and not (in_urls or "\\" in escaped):
        return {escaped}
    value = json.loads(f'"{escaped}"', strict=False) if "\\" in escaped else escaped
    encoded = value.encode(errors="replace")
    printed = {repr(value)[1:-1], repr(encoded)[2:-1], json.dumps(value)[1:-1]}
    return {escaped, value, quote(encoded[:_LONGEST]), *printed}


def _places(value: str, text: str) -> Iterator[tuple[int, int]]:
    """A short value counts only as a whole word, or "cat" would spoil "duplicate"."""
    head = re.escape(value[:_START])
    for found in re.finditer(head if len(value) > 7 else rf"(?<![^\W_]){head}(?![^\W_])", text):
        start, end = found.span()
        while end < min(len(text), start + len(value)) and text[end] == value[end - start]:
            end += 1
        yield start, end


def _words(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def _is_pydantic(error: BaseException) -> bool:
    core = sys.modules.get("pydantic_core")
    return core is not None and isinstance(error, core.ValidationError)


def _is_own(error: BaseException) -> bool:
    """Whether the program made it: in a `raise` outside any library, or without raising it."""
    if (last := error.__traceback__) is None:
        return not _is_pydantic(error)
    while last.tb_next:
        last = last.tb_next
    code, module = last.tb_frame.f_code, str(last.tb_frame.f_globals.get("__name__"))
    package = module.partition(".")[0]
    return (
        code.co_code[last.tb_lasti : last.tb_lasti + 1] == bytes([opmap["RAISE_VARARGS"]])
        and package != "trunkline"
        and package not in sys.stdlib_module_names
        and not re.search(r"\b(site|dist)-packages\b", code.co_filename)
    )
