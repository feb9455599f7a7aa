"""`doctor` on a terminal."""

from __future__ import annotations

from hotloop.measure.doctor import Doctor
from hotloop.report import text
from hotloop.toolchain.base import Action

_ABILITIES = {
    Action.OPTIMIZE: "run O3",
    Action.COMPILE: "compile",
    Action.LINK: "link",
    Action.LIST_OPTIONS: "take LLVM options",
    Action.LOWER: "stop at MIR",
    Action.RESUME: "resume MIR",
    Action.READ_BITCODE: "read bitcode",
    Action.DISASSEMBLE: "disassemble",
}


def show(doctor: Doctor) -> None:
    for found in doctor.toolchains:
        text.line(found.name, "bold")
        rows = {
            "select with": [f"--toolchain {found.toolchain}"],
            "can": [words for action, words in _ABILITIES.items() if action in found.capabilities],
            "cannot": [words for action, words in _ABILITIES.items() if action not in found.capabilities],
            "targets": [*found.cpus] or ["none that were tried"],
            "schedulers": [*found.schedulers],
        }
        for label, items in rows.items():
            if items:
                text.line(f"  {label:<12} {', '.join(items)}")
        text.line()
    text.notes(doctor.notes)
    text.line(f"Cache: {doctor.cache}")
