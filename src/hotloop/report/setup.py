"""`doctor` and `cache` as documents."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.measure.doctor import Doctor
from hotloop.measure.upkeep import CacheUse
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part, Table
from hotloop.toolchain.base import Action

_ABILITIES = {
    Action.OPTIMIZE: "run O3",
    Action.COMPILE: "compile",
    Action.LINK: "link",
    Action.LINK_ARCHIVE: "link modules",
    Action.LIST_OPTIONS: "take LLVM options",
    Action.LOWER: "stop at MIR",
    Action.RESUME: "resume MIR",
    Action.READ_BITCODE: "read bitcode",
    Action.DISASSEMBLE: "disassemble",
}


def of_doctor(doctor: Doctor) -> Iterator[Part]:
    for found in doctor.toolchains:
        yield Heading(found.name)
        rows = {
            "select with": [f"--toolchain {found.toolchain}"],
            "can": [words for action, words in _ABILITIES.items() if action in found.capabilities],
            "cannot": [words for action, words in _ABILITIES.items() if action not in found.capabilities],
            "targets": [*found.cpus] or ["none that were tried"],
            "schedulers": [*found.schedulers],
        }
        yield Bullets([f"{label}: {', '.join(items)}" for label, items in rows.items() if items])
    yield from parts.notes(doctor.notes)
    yield Paragraph(f"Cache: {doctor.cache}")


def of_cache(use: CacheUse) -> Iterator[Part]:
    yield Heading(use.folder, 1)
    amounts = {**use.held, **({"just removed": use.removed} if use.removed else {})}
    yield Table(
        ("", "count", "MB"), [(name, a.count, f"{a.bytes / 1e6:,.1f}") for name, a in amounts.items()]
    )
