"""`sync` as documents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hotloop.ascend.result import Finding, SyncCheck, SyncOptimization, SyncStats, Verdict
from hotloop.commands.sync import pictures
from hotloop.report import parts
from hotloop.report.document import Bullets, Code, Heading, Paragraph, Part, Picture, Table

_MOST = 8
_A5 = "On A5 the compiler erases every PIPE_V barrier. None reaches generated code, so there is no gain."


def of_check(check: SyncCheck, *, everything: bool) -> Iterator[Part]:
    yield Heading(f"{check.file}: {check.verdict} on {check.arch}, by the {check.rules} rules", 1)
    if len(check.functions) > 1:
        rows = [(f.name, f.verdict, f.line, len(f.findings), len(f.warnings)) for f in check.functions]
        yield Table(("function", "verdict", "line", "findings", "warnings"), rows, (0, 1))
    yield Picture(lambda: pictures.draw(check))
    for function in check.functions:
        if function.findings or function.warnings:
            yield Heading(f"@{function.name}: {function.verdict}")
        yield from _findings(function.findings, "findings", everything)
        yield from _findings(function.warnings, "warnings", everything)
    yield Heading("Assumptions")
    yield Bullets(list(dict.fromkeys(text for function in check.functions for text in function.assumptions)))
    yield from parts.notes(check.notes)


def _findings(findings: Sequence[Finding], what: str, everything: bool) -> Iterator[Part]:
    shown = findings if everything else findings[: _MOST if what == "findings" else _MOST // 4]
    for finding in shown:
        label = "warning" if finding.verdict is Verdict.SAFE else finding.verdict
        yield Paragraph(f"{label}, {finding.kind}: {finding.message}.")
        lines = [f"line {p.line}: {p.op}" + f" on {p.pipe}" * bool(p.pipe) for p in finding.ops]
        lines += [f"bytes: {finding.bytes}"] * bool(finding.bytes)
        lines += [f"path: {'; '.join(finding.path)}"] * bool(finding.path)
        if mend := finding.mend:
            lines += [f"mend, before line {mend.before_line}:", *(f"  {op}" for op in mend.insert)]
        yield Code(lines)
    if rest := len(findings) - len(shown):
        yield Paragraph(f"--all shows {rest} more {what}.")


def of_optimization(result: SyncOptimization, *, explain: bool) -> Iterator[Part]:
    if not (counters := result.counters):
        yield from of_check(result.check, everything=False)
        yield Paragraph("Unsafe input is not optimised. Nothing was written.", warning=True)
        return
    yield Heading(
        f"{result.file}: {counters.before} to {counters.after} PIPE_V barriers, at level {result.level}", 1
    )
    rows = [
        ("before", counters.before),
        *((f"dropped: {reason}", count) for reason, count in counters.dropped.items()),
        ("after", counters.after),
        ("of those, kept as unknown", counters.kept_as_unknown),
        ("of those, kept by a fence", counters.kept_by_fence),
        ("lower bound from dependence chains", counters.lower_bound),
        ("reaching generated code", counters.generated_after),
    ]
    yield Table(("barriers", "count"), rows)
    yield Picture(lambda: pictures.draw(result.check, result.barriers))
    if explain and result.barriers:
        yield Bullets(
            [
                f"Line {each.line}, {'kept' if each.kept else 'dropped'} ({each.reason}): {each.explanation}."
                + f" It now stands before line {each.moved_before_line}." * bool(each.moved_before_line)
                + "".join(f" This assumes the {rule} rule." for rule in each.assumes)
                for each in result.barriers
            ]
            + [
                f"Line {r.line}: the tile moves from {r.old_address} to {r.new_address}."
                for r in result.relocations
            ]
        )
    if result.check.arch == "a5":
        yield Paragraph(_A5)
    elif counters.after < counters.before:
        yield Heading("Assumptions")
        checked = (text for function in result.check.functions for text in function.assumptions)
        yield Bullets(list(dict.fromkeys((*result.assumptions, *checked))))
    if result.check.verdict is Verdict.UNKNOWN:
        yield Paragraph(
            "The input's verdict is unknown, and stays so. `hotloop sync check` says why.", warning=True
        )
    yield from parts.notes(result.check.notes)
    if result.output:
        yield Paragraph(f"Wrote {result.output}. Compile it at level 3, with sync insertion off.")


def of_stats(stats: SyncStats) -> Iterator[Part]:
    rows: list[Sequence[object]] = [
        (
            f.file,
            f.arch,
            f.vector_ops,
            f.vector_barriers,
            f.generated_vector_barriers,
            f.other_barriers,
            f.flag_ops,
        )
        for f in stats.files
    ]
    if len(rows) > 1:
        rows.append((f"{len(rows)} files", "", *map(sum, list(zip(*rows, strict=True))[2:])))
    headers = (
        "file",
        "arch",
        "vector\nops",
        "PIPE_V\nin IR",
        "PIPE_V\nin code",
        "other\nbarriers",
        "flag\nops",
    )
    yield Table(headers, rows, (0, 1))
    if any(each.arch == "a5" for each in stats.files):
        yield Paragraph(_A5)
    yield from parts.notes(stats.notes)
