"""`summary` as a document."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.commands.summary.result import Summary
from hotloop.llvm.ir import bounds
from hotloop.report import parts
from hotloop.report.document import Heading, Part, Table

_FORMS = {"block": "an AMDGPU_SUMMARY block", "records": "AMDGPU summary records", None: "no AMDGPU summary"}


def of_summary(summary: Summary) -> Iterator[Part]:
    yield Heading(
        f"{summary.output or summary.file}: {_FORMS[summary.form]} ({summary.triple}, {summary.producer})", 1
    )
    rows = [
        (
            each.name or "?",
            "kernel" if each.is_kernel else "function",
            parts.listed(each.workgroup_size),
            parts.listed(each.waves_per_eu),
            "any" if each.max_workgroups == bounds.ANY_COUNT else parts.listed(each.max_workgroups),
            str(each.guid),
        )
        for each in summary.entries
    ]
    if rows:
        yield Table(
            ("name", "kind", "work-group\nsize", "waves\nper EU", "most\nwork-groups", "GUID"), rows, (0, 1)
        )
