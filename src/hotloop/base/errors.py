"""The errors that users see."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class HotloopError(Exception):
    """Bad input or usage. The message gives the file, the cause and the way out."""

    def __init__(self, cause: str, *, file: object = None, line: int | None = None, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = None if file is None else str(file)
        self.line = line
        self.fix = fix

    def __str__(self) -> str:
        place = self.file or ""
        if place and self.line is not None:
            place += f":{self.line}"
        message = f"{place}: {self.cause}" if place else self.cause
        return f"{message}\n{self.fix}" if self.fix else message


class Undecided(HotloopError):
    """The input may be right, and hotloop cannot handle it."""


@contextmanager
def about(file: object) -> Iterator[None]:
    """Name `file` in any error that does not name one yet."""
    try:
        yield
    except HotloopError as error:
        error.file = error.file or str(file)
        raise
    except RecursionError as error:
        raise HotloopError("is nested too deeply", file=file) from error
    except ValueError as error:
        if "integer string conversion" not in str(error):  # Python's limit has no class of its own
            raise
        raise HotloopError("has a number with thousands of digits", file=file) from error
