"""A stored file as blocks of whole, numbered lines of text."""

import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from transnets.errors import UserError
from transnets.reading.settings import SourceSettings

BLOCK = 1 << 20  # characters
LONGEST_RECORD = 16 << 20  # characters
TOO_LONG = f"is longer than the limit of {LONGEST_RECORD:,} characters"
# A file is refused as filler past either of these. Reviews pack about 4 to 1, and a spreadsheet may pad
# its export with a million empty rows.
MOST_PACKED, STRETCH = 200, 64 << 20  # bytes to a packed byte, over so many bytes
MOST_FILLER, FILLER_A_ROW = 2_000_000, 100  # lines, and so many more for each row
UNDECODED = re.compile("[\ud800-\udfff]")  # what `surrogateescape` puts in place of bytes that are not text
# An array, or an object that is not a line: it has several, or is too long for one.
JSON_DOCUMENT = re.compile(rf"[\ufeff\s]*+(\[\s*[{{\]]|\{{\s*\n|\{{[^\n]{{{LONGEST_RECORD}}})")
DAMAGE: tuple[type[Exception], ...]
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
with suppress(ImportError):  # a Python that was built without it opens no zip that needs it
    from compression.zstd import ZstdError

    DAMAGE += (ZstdError,)


class Unpacked(io.RawIOBase):
    """What `source` gives, unless that is out of all proportion to what it takes from `packed`."""

    def __init__(self, name: str, source: Any, packed: IO[bytes]) -> None:
        self.name, self._packed = name, packed
        self._read = getattr(source, "read1", source.read)  # `read` would lose what came just before damage
        self._done = self._stretch_start = self._packed_start = 0
        self._ended = False

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._done

    def readinto(self, buffer: Any) -> int:
        content = b"" if self._ended else self._read(len(buffer))  # aiohttp complains of reads past the end
        self._ended = not content
        buffer[: len(content)] = content
        self._done += len(content)
        if (stretch := self._done - self._stretch_start) >= STRETCH:
            if stretch > MOST_PACKED * (self._packed.tell() - self._packed_start):
                raise UserError(
                    f"{self.name} unpacks to more than the limit of {MOST_PACKED} times its size, as filler "
                    "does: if it really holds reviews, unpack it first"
                )
            self._stretch_start, self._packed_start = self._done, self._packed.tell()
        return len(content)


class _UpToDamage(io.BufferedIOBase):
    """A stream that ends where its source fails, so that the lines before that place can be counted."""

    def __init__(self, source: Any) -> None:
        self._read = source.read1
        self.damage: Exception | None = None

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        try:
            return b"" if self.damage else self._read(size)
        except DAMAGE as error:
            self.damage = error
            return b""


class Lines:
    """Iterates over a file's text in blocks of whole lines, and keeps count of the broken ones.

    Every line end becomes a line feed. Bytes that are not text stop the read, unless bad lines are being
    skipped: then they stay in the block as UNDECODED characters, for the parser to skip with their record.
    """

    def __init__(self, name: str, stream: IO[bytes], settings: SourceSettings) -> None:
        self.name, self.settings, self._stream = name, settings, _UpToDamage(stream)
        self.first = 1  # the number of the latest block's first line
        self.last = 0  # and of its last
        self.rows = 0  # found in the blocks so far
        self.is_document = False  # JSON that is not a record a line: then a block may end anywhere
        self._bad = 0

    def __iter__(self) -> Iterator[str]:
        text = io.TextIOWrapper(self._stream, self.settings.encoding, "surrogateescape")  # type: ignore[type-var]
        while True:
            try:
                block = self._read_block(text)
            except UnicodeError:
                raise self._not_text(self.last + 1) from None
            self.first, self.last = self.last + 1, self.last + block.count("\n")
            if damage := self._stream.damage:
                raise UserError(f"{self.name} is cut short or damaged at line {self.last + 1}: {damage}")
            if not block:
                return
            if self.first > MOST_FILLER + FILLER_A_ROW * self.rows and not self.is_document:
                raise UserError(
                    f"{self.name} has only {self.rows:,} rows in its first {self.first - 1:,} lines, "
                    f"past the limit of {MOST_FILLER:,} empty or broken lines: remove those"
                )
            if self.first == 1:
                block = block.removeprefix("\ufeff")
            if not (block.endswith("\n") or self.is_document):
                block, self.last = block + "\n", self.last + 1
            if not (self.settings.skip_bad_lines or block.isascii()):
                try:
                    block.encode()
                except UnicodeEncodeError as error:
                    raise self._not_text(self.first + block.count("\n", 0, error.start)) from None
            yield block

    def _read_block(self, text: IO[str]) -> str:
        block = text.read(BLOCK)
        if self.is_document:
            return block
        start = block.rfind("\n") + 1
        block += text.readline(LONGEST_RECORD + 1 - (len(block) - start))
        self.is_document = not self.last and bool(JSON_DOCUMENT.match(block))
        if len(block) - start <= LONGEST_RECORD or block.endswith("\n") or self.is_document:
            return block
        self.reject(self.last + block.count("\n") + 1, TOO_LONG)
        while (rest := text.readline(BLOCK)) and not rest.endswith("\n"):
            pass
        return block[:start] + "\n"

    def _not_text(self, line: int) -> UserError:
        return UserError(
            f"{self.name}, line {line} is not {self.settings.encoding} text: "
            "if it is in another encoding, such as cp1252 or utf-16, name that with --data.encoding"
        )

    def reject(self, line: int, fault: str, count: int = 1) -> None:
        """Stop at a broken record that starts at `line`, or count its lines if those are to be skipped."""
        if not self.settings.skip_bad_lines:
            raise BadLine(f"{self.name}, {'record' if self.is_document else 'line'} {line} {fault}")
        self._bad += count

    def take_bad(self) -> int:
        """The lines skipped since the last call."""
        bad, self._bad = self._bad, 0
        return bad


class BadLine(UserError):
    """A fault that --data.skip_bad_lines would pass over."""
