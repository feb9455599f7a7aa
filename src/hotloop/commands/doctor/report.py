"""`doctor` as a document."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.commands.doctor.job import Doctor
from hotloop.llvm.toolchain.base import Action
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part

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
