"""Reading bodies from a stream of JSON, in bounded memory and with their text kept."""

import json
import re
from collections.abc import Iterator
from typing import Literal, TextIO

import msgspec

from trunkline.cli.common import CommandError
from trunkline.codec import MAX_BATCH_MESSAGES, MAX_BODY_BYTES

Layout = Literal["lines", "array", "values", "single"]
Record = tuple[int, str]
"""The line where a record starts, and its text."""

_SPACE = " \t\r\n"
_BATCH_BYTES = 4 << 20
_LONGEST = MAX_BODY_BYTES + 1024  # characters: a body, and room for the space around it
_TOO_LARGE = "a body takes at most 8 MiB"
_TOO_DEEP = "the JSON is nested too deeply"

_skip_space = re.compile(r"[ \t\r\n]*").match
_validate = msgspec.json.Decoder(msgspec.Raw).decode
# Only the end of each value matters, so numbers are not converted, and none is too long.
_scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode


class BadRecord(CommandError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line
        self.problem = problem


def body(text: str, line: int = 1) -> msgspec.Raw:
    """One JSON value, checked and otherwise untouched."""
    try:
        encoded = text.encode()
        if len(encoded) > MAX_BODY_BYTES:
            raise BadRecord(line, _TOO_LARGE)
        return _validate(encoded)
    except UnicodeError:
        raise BadRecord(line, "the text is not UTF-8. Name its encoding with --encoding") from None
    except RecursionError:
        raise BadRecord(line, _TOO_DEEP) from None
    except msgspec.DecodeError as error:
        raise _malformed(text, line, error) from None


def _malformed(text: str, line: int, error: Exception) -> BadRecord:
    """The standard library's parser is slower, but says where the mistake is."""
    constants: list[str] = []
    try:
        json.loads(text, parse_int=len, parse_constant=constants.append)
    except json.JSONDecodeError as located:
        return _located(located, line + located.lineno - 1)
    except RecursionError:
        return BadRecord(line, _TOO_DEEP)
    problem = f"JSON has no {constants[0]}" if constants else error
    return BadRecord(line, f"{problem}, in {text[:60]!r}")


def _located(error: json.JSONDecodeError, line: int) -> BadRecord:
    start = max(error.doc.rfind("\n", 0, error.pos) + 1, error.pos - 40)
    near = error.doc[start : error.pos + 20].partition("\n")[0].strip(_SPACE)
    problem = re.sub(r"( starting)? at$| \(.*", "", error.msg)
    return BadRecord(line, f"not valid JSON: {problem}" + (f", near {near!r}" if near else ""))


class Reader:
    """The records of a stream. With no `layout`, its first line decides."""

    def __init__(self, stream: TextIO, layout: Layout | None) -> None:
        self._stream = stream
        self._line = 1
        self._ended = False
        self._at = 0
        while (first := stream.read(1)) and first in _SPACE:
            self._line += first == "\n"
        self._text = first
        if layout is None and first == "{":
            self._text += stream.readline(_LONGEST)
            if self._text.rstrip(_SPACE) == "{":  # indented, as by jq or an editor
                layout = "values"
        self._first_line = self._line
        self.layout: Layout = layout or ("array" if first == "[" else "lines")
        self.array_on_one_line = False

    def batches(self) -> Iterator[list[msgspec.Raw]]:
        """Checked bodies, as many at a time as suit one call."""
        records = {
            "lines": self._lines,
            "array": self._elements,
            "values": self._values,
            "single": self._whole,
        }
        batch: list[msgspec.Raw] = []
        size = 0
        try:
            for line, text in records[self.layout]():
                batch.append(body(text, line))
                size += len(text)
                if size >= _BATCH_BYTES or len(batch) == MAX_BATCH_MESSAGES:
                    yield batch
                    batch, size = [], 0
        except BadRecord as error:
            if self.layout == "lines" and line == self._first_line and text in ("[", "{"):
                hint = "array" if text == "[" else "values"
                problem = f"a record takes one line. For JSON that spans lines, use --format {hint}"
                raise BadRecord(line, problem) from error
            raise
        if batch:
            yield batch

    def _whole(self) -> Iterator[Record]:
        yield self._line, self._text + self._stream.read(_LONGEST)

    def _lines(self) -> Iterator[Record]:
        read_line, line = self._stream.readline, self._line
        text = self._text
        if len(text) < 2:  # the rest of the first line is still to read
            text += read_line(_LONGEST)
        while text:
            if len(text) >= _LONGEST:
                yield line, text  # untrimmed, so that it is refused for its size
            elif record := text.strip(_SPACE):
                yield line, record
            text = read_line(_LONGEST)
            line += 1

    def _values(self) -> Iterator[Record]:
        while self._next_character():
            line = self._line
            yield line, self._value()

    def _elements(self) -> Iterator[Record]:
        if self._next_character() != "[":
            raise BadRecord(self._line, "a JSON array starts with [")
        self._at += 1
        separator = self._next_character()
        while separator != "]":
            self._next_character()
            line = self._line
            yield line, self._value()
            separator = self._next_character()
            if separator == ",":
                self._at += 1
            elif separator != "]":
                found = repr(separator) if separator else "the end of the input"
                raise BadRecord(self._line, f"expected , or ] in the array, and found {found}")
        self._at += 1
        self.array_on_one_line = self._line == self._first_line
        if self._next_character():
            raise BadRecord(
                self._line,
                "more follows the end of the array. If each line is a message, use --format lines",
            )

    def _next_character(self) -> str:
        """Move past white space. Then the largest record, or all that is left, is in memory."""
        while True:
            if not self._ended and len(self._text) - self._at < _LONGEST:
                more = self._stream.read(_LONGEST)
                self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more
            character = self._text[self._at : self._at + 1]
            if not character or character not in _SPACE:
                return character
            space = _skip_space(self._text, self._at)
            assert space
            self._line += space[0].count("\n")
            self._at = space.end()

    def _value(self) -> str:
        start = self._at
        try:
            _, self._at = _scan(self._text, start)
        except RecursionError:
            raise BadRecord(self._line, _TOO_DEEP) from None
        except json.JSONDecodeError as error:
            cut_off = error.pos - start > MAX_BODY_BYTES or error.msg.startswith("Unterminated")
            if cut_off and len(self._text) - start > MAX_BODY_BYTES:
                raise BadRecord(self._line, _TOO_LARGE) from None
            raise _located(error, self._line + self._text.count("\n", start, error.pos)) from None
        text = self._text[start : self._at]
        self._line += text.count("\n")
        return text
