"""Static archives, in the GNU and BSD spellings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from hotloop.base.errors import HotloopError

MAGIC, THIN = b"!<arch>\n", b"!<thin>\n"
_HEADER = 60
_INDEXES = (b"/", b"/SYM64/", b"__.SYMDEF", b"__.SYMDEF SORTED", b"__.SYMDEF_64")


def members(data: bytes) -> Iterator[tuple[str, bytes]]:
    if data.startswith(THIN):
        raise HotloopError("is a thin archive", fix="Give its members, or make it without the T modifier.")
    place, long_names = len(MAGIC), b""
    while place < len(data):
        header, start = data[place : place + _HEADER], place + _HEADER
        name, size = header[:16].rstrip(), header[48:58].strip()
        if not (header.endswith(b"`\n") and size.isdigit() and start + int(size) <= len(data)):
            raise HotloopError(f"the archive is cut short or damaged at byte {place}", fix="Make it again.")
        body, place = data[start : start + int(size)], start + int(size) + int(size) % 2
        if name.startswith(b"#1/") and name[3:].isdigit():
            name, body = body[: int(name[3:])].rstrip(b"\0"), body[int(name[3:]) :]
        elif name.startswith(b"/") and name[1:].isdigit():
            name = long_names[int(name[1:]) :].partition(b"\n")[0]
        if name == b"//":
            long_names = body
        elif name not in _INDEXES:
            yield name.removesuffix(b"/").decode(errors="replace"), body


def packed(files: Iterable[bytes]) -> bytes:
    """With no index. The members are named by their numbers."""
    parts = [MAGIC]
    for number, data in enumerate(files):
        parts += [
            f"{f'{number}.o/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode(),
            data,
            b"\n" * (len(data) % 2),
        ]
    return b"".join(parts)
