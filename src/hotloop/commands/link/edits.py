"""What each module is told before O3.

Functions of other modules are declared to need nothing. LLVM's attributor then finds what each function
needs for itself, and `needs.py` adds what its callees really do.
"""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.commands.link.bounds import Bounds
from hotloop.commands.link.inputs import Unit
from hotloop.commands.link.program import Node, Program
from hotloop.llvm.bitcode.bitcode import Symbol
from hotloop.llvm.ir import bounds as names
from hotloop.llvm.ir.ir_symbols import Edit

_NEEDS_NOTHING = {**dict.fromkeys(names.IMPLICIT_ARGUMENTS, ""), names.AGPRS: "0"}


def before_o3(program: Program, bounds: Bounds, unit: Unit, *, keep_all: bool) -> Iterator[tuple[str, Edit]]:
    """What no other module names becomes internal, so that O3 may inline or delete it; unless `keep_all`."""
    for symbol in unit.symbols or ():
        own, chosen = program.nodes[unit].get(symbol.name), program.resolve(unit, symbol.name)
        if symbol.kind in ("kernel", "function"):
            edit = _function(program, bounds, symbol, own, chosen, keep_all=keep_all)
        elif not own or symbol.linkage in ("local", "appending"):
            edit = None
        elif not own.is_live:
            edit = Edit(linkage="internal")
        else:
            edit = Edit(linkage="weak") if symbol.linkage == "linkonce" else None
        if edit:
            yield symbol.name, edit


def _function(
    program: Program, bounds: Bounds, symbol: Symbol, own: Node | None, chosen: Node | None, *, keep_all: bool
) -> Edit | None:
    if not chosen:
        return Edit(declare=True) if symbol.is_defined else None
    if own is not chosen:
        if own and own.is_live:  # it has an alias
            return None
        is_exported = symbol.name in program.exports or symbol.kind == "kernel"
        attributes = _NEEDS_NOTHING if chosen.symbol.kind == "function" else {}
        return Edit(declare=True, linkage="protected" if is_exported else "hidden", attributes=attributes)
    if symbol.kind == "kernel":
        return Edit(linkage="protected") if symbol.linkage in ("weak", "linkonce") else None
    if symbol.name in program.exports and symbol.linkage != "local":
        linkage = "protected"
    else:
        linkage = "hidden" if chosen.is_live and (chosen.is_shared or keep_all) else "internal"
    return Edit(linkage=linkage, attributes=bounds.attributes(chosen) if chosen.is_live else {})
