"""`summary`, `link` and `verify` as documents, and a call graph as DOT."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from hotloop.formats import bounds
from hotloop.linking.result import Link, LinkedFunction, Summary, Verification
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part, Picture, Table

_FORMS = {"block": "an AMDGPU_SUMMARY block", "records": "AMDGPU summary records", None: "no AMDGPU summary"}
_FIGURES = "vgpr", "agpr", "sgpr", "scratch_bytes", "lds_bytes"


def of_summary(summary: Summary) -> Iterator[Part]:
    yield Heading(
        f"{summary.output or summary.file}: {_FORMS[summary.form]} ({summary.triple}, {summary.producer})", 1
    )
    rows = [
        (
            each.name or "?",
            "kernel" if each.is_kernel else "function",
            _listed(each.workgroup_size),
            _listed(each.waves_per_eu),
            "any" if each.max_workgroups == bounds.ANY_COUNT else _listed(each.max_workgroups),
            str(each.guid),
        )
        for each in summary.entries
    ]
    if rows:
        yield Table(
            ("name", "kind", "work-group\nsize", "waves\nper EU", "most\nwork-groups", "GUID"), rows, (0, 1)
        )


def of_link(link: Link, *, everything: bool) -> Iterator[Part]:
    yield Heading(f"{len(link.modules)} modules for {link.cpu}, with {link.toolchain}", 1)
    if link.kernels:
        rows = [
            (
                k.name,
                k.vgpr,
                k.agpr,
                k.sgpr,
                f"{k.scratch_bytes}{'+' * k.dynamic_stack}",
                k.lds_bytes,
                k.occupancy,
            )
            for k in link.kernels
        ]
        yield from parts.table(
            ("kernel", "VGPR", "AGPR", "SGPR", "scratch\nbytes", "LDS\nbytes", "occ."), rows, (0,), everything
        )
    yield Picture(link)
    if everything or not (link.kernels or link.reasons):
        headers = (
            "function",
            "module",
            "work-group\nsize",
            "waves\nper EU",
            "most\nwork-groups",
            "uniform",
            "AGPRs",
        )
        yield from parts.table(
            headers, [(f.name, f.module, *_bounds(f)) for f in link.functions], (0, 1), everything
        )
    if link.lds:
        variables = [(each.name, each.address, each.bytes or "dynamic") for each in link.lds]
        yield from parts.table(("LDS variable", "address", "bytes"), variables, (0,), everything)
    for (function, module), reasons in groupby(link.reasons, lambda reason: (reason.function, reason.module)):
        yield Heading(f"The bounds of {function} in {module}")
        lines = [(r.bound, r.value or "none", r.explanation, " > ".join(r.path)) for r in reasons]
        yield Table(("bound", "value", "because", "calls"), lines, (0, 2, 3))
    yield from (Paragraph(f"Warning: {warning}", warning=True) for warning in link.warnings)
    if link.files:
        compiled = f" {len(link.compiled)} of {len(link.modules)} modules had to be compiled." * bool(
            link.code_object
        )
        others = f" and {len(link.files) - 1} more" * (len(link.files) > 1)
        yield Paragraph(f"Wrote {link.files[-1]}{others}.{compiled}")


def dot(link: Link) -> str:
    lines = ["digraph calls {", '  node [shape=box, fontname="monospace"];']
    for place, function in enumerate(link.functions):
        names = "size", "waves", "groups", "uniform", "AGPRs"
        shown = (
            f"{name} {value}"
            for name, value in zip(names, _bounds(function), strict=True)
            if value not in (None, "no")
        )
        label = "\\n".join(_escaped(text) for text in (function.name, function.module, *shown))
        lines.append(f'  f{place} [label="{label}"{", style=bold" * function.is_kernel}];')
        lines += (f"  f{place} -> f{callee};" for callee in function.calls)
    return "\n".join([*lines, "}\n"])


def of_verification(result: Verification, *, everything: bool) -> Iterator[Part]:
    count = len(result.problems)
    verdict = f"{count} problem{'s' * (count > 1)}" if count else "undecided" if result.undecided else "fine"
    yield Heading(f"{result.file}: {verdict}, on {result.cpu}", 1)
    rows = [
        (k.name, *(f"{k.reached[name] if k.reached else '?'} of {k.declared[name]}" for name in _FIGURES))
        for k in result.kernels
    ]
    yield from parts.table(
        ("reached, of declared", "VGPR", "AGPR", "SGPR", "scratch", "LDS"), rows, (0,), everything
    )
    shown = result.problems if everything else result.problems[:20]
    if shown:
        yield Bullets(
            [f"{p.kernel}: {p.message}" + f" ({' > '.join(p.path)})" * (len(p.path) > 1) + "." for p in shown]
        )
    if len(shown) < count:
        yield Paragraph(f"--all shows {count - len(shown)} more.")
    yield from (Paragraph(text, warning=True) for text in result.undecided)
    yield from parts.notes(result.notes)


def _bounds(function: LinkedFunction) -> tuple[object, ...]:
    ranges = function.workgroup_size, function.waves_per_eu, function.max_workgroups
    return (
        *(values and _listed(values) for values in ranges),
        "yes" if function.uniform else "no",
        function.agpr_alloc,
    )


def _listed(values: Sequence[int]) -> str:
    return ",".join(map(str, values))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", " ")
