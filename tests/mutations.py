"""Seeded faults of the kinds that a wrong register allocation or a wrong schedule would leave."""

import random
import re

_PATTERNS = {
    "swapped register": r"\tv_(?!mfma|read|write)\w+ [va][^,]*,.*?\b(v\d+)\b",
    "dropped copy": r"\tv_(?:accvgpr_\w+|mov_b\d+_e32) ",
    "dropped wait": r"\ts_waitcnt ",
    "dropped nop": r"\ts_nop ",
    "dropped barrier": r"\ts_barrier\b",
}
KINDS = tuple(_PATTERNS)


def stripped(assembly):
    """Without any wait or nop."""
    return re.sub(r"(?m)^\ts_(waitcnt|nop) .*\n", "", assembly)


def mutants(assembly, kind, count, seed=0):
    """Each is the number of the line that changed, and the new text. All other lines keep their numbers."""
    lines = assembly.split("\n")
    found = [(index, match) for index, line in enumerate(lines) if (match := re.match(_PATTERNS[kind], line))]
    for index, match in random.Random(seed).sample(found, min(count, len(found))):
        line = "\ts_nop 0" if kind == "dropped barrier" else ""  # A barrier is a wait state too.
        if match.groups():
            line = f"{match.string[: match.start(1)]}v{int(match[1][1:]) ^ 1}{match.string[match.end(1) :]}"
        yield index + 1, "\n".join([*lines[:index], line, *lines[index + 1 :]])
