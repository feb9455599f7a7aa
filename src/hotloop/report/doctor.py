"""`doctor` on a terminal."""

from __future__ import annotations

from hotloop.measure.doctor import Doctor
from hotloop.report.text import Page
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
    page = Page()
    for found in doctor.toolchains:
        page.line(found.name, "bold")
        rows = {
            "select with": [f"--toolchain {found.toolchain}"],
            "can": [text for action, text in _ABILITIES.items() if action in found.capabilities],
            "cannot": [text for action, text in _ABILITIES.items() if action not in found.capabilities],
            "targets": [*found.cpus] or ["none that were tried"],
            "schedulers": [*found.schedulers],
        }
        for label, items in rows.items():
            if items:
                page.line(f"  {label:<12} {', '.join(items)}")
        page.line()
    page.notes(doctor.notes)
    page.line(f"Cache: {doctor.cache}")
