"""The variants that tell a boundary's factors apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations

from hotloop.base.workers import Workers
from hotloop.commands.ablate import sites
from hotloop.commands.ablate.effect import PRESENT
from hotloop.commands.ablate.result import Factor, Status, Variant
from hotloop.commands.ablate.rig import Measurement, Rig
from hotloop.llvm.experiment import boundaries, forms
from hotloop.llvm.experiment.boundaries import Spot, Template
from hotloop.llvm.experiment.forms import Form, Unrealisable, on_scalars, on_vector
from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.computation import fingerprint
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain.base import JobFailed

DIRECT, RESIDENT, NULL, STRIPPED, INSERTED = (
    "direct",
    "resident",
    "null",
    "stripped-after-o3",
    "inserted-after-o3",
)
_BARRIER = "side effects also make it a barrier to scheduling"


def _factors(letters: str) -> tuple[Factor, ...]:
    return tuple(factor for factor in Factor if factor.name[0] in letters)


@dataclass(frozen=True, slots=True)
class Design:
    name: str
    factors: tuple[Factor, ...]
    description: str
    form: Form
    ordinary: bool = False  # it needs no inline assembly
    confound: str | None = None


DESIGNS = (
    Design("grouped", _factors("G"), "packed into a vector and unpacked", on_vector(forms.unchanged), True),
    Design("freeze", _factors("GO"), "freeze of the vector", on_vector(forms.freeze), True),
    Design("fence", _factors("GO"), "llvm.arithmetic.fence of the vector", on_vector(forms.fence), True),
    Design("scalar-freeze", _factors("O"), "freeze of each value", on_scalars(forms.freeze), True),
    Design(
        "scalar-fence", _factors("O"), "llvm.arithmetic.fence of each value", on_scalars(forms.fence), True
    ),
    Design("fake-use", _factors("GL"), "llvm.fake.use of the vector", on_vector(forms.fake_use), True),
    Design(
        "scalar-fake-use",
        _factors("L"),
        "llvm.fake.use of all values",
        on_scalars(forms.fake_use, together=True),
        True,
    ),
    Design(
        "volatile-use",
        _factors("L"),
        "side-effecting asm that reads all values",
        on_scalars(forms.volatile_use, together=True),
        confound=_BARRIER,
    ),
    Design("tied-scalars", _factors("TO"), "tied asm on each value", on_scalars(forms.tie)),
    Design(
        "tied-outputs",
        _factors("TOL"),
        "one tied asm with an output for each value",
        on_scalars(forms.tie, together=True),
    ),
    Design("tied-vector", _factors("GTOL"), "tied asm on the vector", on_vector(forms.tie)),
)


@dataclass(frozen=True, slots=True)
class Built:
    variant: Variant
    optimized: str = ""
    measurement: Measurement | None = None


@dataclass(frozen=True)
class Study:
    rig: Rig
    template: Template
    resident: str  # with the boundaries under study marked
    mark: str

    @cached_property
    def direct(self) -> str:
        return forms.filled(self.template, forms.absent)

    def erase(self, text: str) -> str:
        return sites.erased(text, self.mark)

    def build_all(self, workers: Workers) -> dict[str, Built]:
        """Raises `JobFailed` if the direct or the resident form does not compile."""
        factors = _factors_of(self._studied)
        volatile = any(boundary.asm.side_effects for boundary in self._studied)
        is_pure = not volatile and not any(boundary.may_write_memory for boundary in self._studied)
        main = [
            (_named(DIRECT, (), "no boundary"), self.direct),
            (
                _named(RESIDENT, factors, "the boundary under study", _BARRIER if volatile else None),
                self.resident,
            ),
        ]
        direct, resident = workers.map(lambda pair: self._build(*pair), main)
        makers: list[tuple[Variant, Callable[[], str], str | None]] = [
            (_named(NULL, (), "direct, with two operands commuted"), self._commuted, None),
            *(
                (_named(d.name, d.factors, d.description, d.confound), partial(self._filled, d), None)
                for d in DESIGNS
                if d.factors != factors or not is_pure or Factor.TIE not in factors
            ),
        ]
        if self.rig.runs_o3:
            stripped = tuple(factor for factor in factors if factor in _factors("GO"))
            makers += [
                (
                    _named(STRIPPED, stripped, "resident, erased after O3"),
                    partial(self.erase, resident.optimized),
                    resident.optimized,
                ),
                self._inserted(direct.optimized, resident.optimized),
            ]
        others = workers.map(lambda maker: self._attempt(*maker, direct), makers)
        built = {each.variant.name: each for each in (direct, resident, *others)}
        return built | {
            variant.name: Built(variant) for variant in _missing_cells([b.variant for b in built.values()])
        }

    def judged(self, built: Mapping[str, Built]) -> Built:
        """Resident, confounded if the same tie loses the effect once it is known to leave memory alone."""
        resident = built[RESIDENT]
        twins = (
            built[d.name].variant
            for d in DESIGNS
            if d.name in built and d.factors == resident.variant.factors and Factor.TIE in d.factors
        )
        twin = next(twins, None)
        if resident.variant.remark or not twin or twin.share is None or twin.share >= PRESENT:
            return resident
        remark = (
            f"it may also write memory; {twin.name}, with memory(none), has {twin.share:.0%} of the effect"
        )
        return replace(resident, variant=replace(resident.variant, status=Status.CONFOUNDED, remark=remark))

    @cached_property
    def _studied(self) -> list[boundaries.Boundary]:
        return sites.with_mark(Module(self.resident), self.mark)

    @cached_property
    def _computation(self) -> object:
        return fingerprint(self.rig.subject.source.text)

    def _build(self, variant: Variant, text: str, base: str | None = None) -> Built:
        """`base` is the IR after O3 that `text` is an edit of, if it is one."""
        optimized = text if base else self.rig.optimize(text)
        measurement = self.rig.measure(optimized)
        variant = replace(
            variant,
            same_computation=fingerprint(text) == (fingerprint(base) if base else self._computation),
            metrics=measurement.metrics,
            opcodes=measurement.opcodes,
            assembly=measurement.assembly,
            ir_before=typed_opcodes(text) if self.rig.runs_o3 and not base else {},
            ir_after=typed_opcodes(optimized),
        )
        if not variant.same_computation:
            variant = replace(
                variant, status=Status.CONFOUNDED, remark="it is not shown to be the same computation"
            )
        return Built(variant, optimized, measurement)

    def _attempt(self, variant: Variant, make: Callable[[], str], base: str | None, direct: Built) -> Built:
        try:
            built = self._build(variant, make(), base)
        except (Unrealisable, JobFailed) as reason:
            return Built(replace(variant, status=Status.UNREALISABLE, remark=str(reason)))
        is_direct = built.variant.ir_after == direct.variant.ir_after
        if (
            variant.factors
            and not base
            and is_direct
            and fingerprint(built.optimized) == fingerprint(direct.optimized)
        ):
            remark = "O3 folds it away, and gives the IR of direct"
            return replace(built, variant=replace(built.variant, status=Status.COLLAPSED, remark=remark))
        return built

    def _filled(self, design: Design) -> str:
        groups = [group for spot in self.template.spots for group in spot.groups]
        is_plural = any(len(group.inputs) > 1 or ir_body.is_vector(group.kind) for group in groups)
        if not is_plural and (Factor.GROUPING in design.factors or design.factors == _factors("TOL")):
            raise Unrealisable("each boundary has a single scalar")
        return forms.filled(self.template, design.form)

    def _commuted(self) -> str:
        """The null control: the operands of the last instruction before the first boundary that allows it."""
        (body, items), *others = self.template.functions
        first = next(place for place, item in enumerate(items) if isinstance(item, Spot))
        for place in (*reversed(range(first)), *range(first, len(items))):
            if (
                isinstance(line := items[place], ir_body.Line)
                and (commuted := line.commuted()).text != line.text
            ):
                edited = body, (*items[:place], commuted, *items[place + 1 :])
                return forms.filled(replace(self.template, functions=(edited, *others)), forms.absent)
        for body in ir_body.bodies(self.direct):  # the boundary is in a helper that computes nothing
            for place, line in enumerate(body.lines):
                if (commuted := line.commuted()).text != line.text:
                    lines = (*body.lines[:place], commuted, *body.lines[place + 1 :])
                    return ir_body.with_bodies(self.direct, [replace(body, lines=lines)])
        raise Unrealisable("no instruction has two values to commute")

    def _inserted(self, optimized: str, resident: str) -> tuple[Variant, Callable[[], str], str]:
        template = self._found_again(self.template, optimized)
        if not template.spots:  # they were loaded from variables, and O3 has shown where they come from
            module = Module(resident)
            template = self._found_again(
                boundaries.lifted(module, sites.with_mark(module, self.mark)), optimized
            )
        changed = _elements(template) - _elements(self.template)
        confound = f"O3 has turned its values into {min(changed)}" if changed else None

        def make() -> str:
            if not template.spots:
                raise Unrealisable("its values cannot be found again after O3")
            return forms.filled(template, on_vector(forms.tie))

        return (
            _named(INSERTED, _factors("T"), "direct, with tied asm added after O3", confound),
            make,
            optimized,
        )

    def _found_again(self, template: Template, optimized: str) -> Template:
        """O3 has moved and merged the values, so each one that it left gets a spot of its own."""
        source, module = Module(template.text), Module(optimized)
        inputs = [line for _, line in template.inputs()]
        places = {source.frames(line.attachment("dbg")) for line in inputs} - {()}
        names = {line.result for line in inputs if line.result and not line.result[1:].isdecimal()}

        def chosen(line: ir_body.Line) -> bool:
            return module.frames(line.attachment("dbg")) in places if places else line.result in names

        return boundaries.opened(module, chosen, 1, self.template.spots[0].groups[0].bank)


def _elements(template: Template) -> set[str]:
    return {ir_body.lanes(group.kind)[1] for spot in template.spots for group in spot.groups}


def _named(name: str, factors: tuple[Factor, ...], description: str, confound: str | None = None) -> Variant:
    status = Status.CONFOUNDED if confound else Status.VALID
    return Variant(name=name, factors=factors, status=status, description=description, remark=confound)


def typed_opcodes(text: str) -> dict[str, int]:
    return dict(ir_body.typed_opcodes("".join(ir_body.definitions(text).values())).most_common())


def _factors_of(studied: Sequence[boundaries.Boundary]) -> tuple[Factor, ...]:
    vector = any(ir_body.is_vector(argument.kind) for each in studied for argument in each.call.arguments)
    tied = any(each.outputs for each in studied)
    together = vector or not tied or any(len(each.call.arguments) > 1 for each in studied)
    return _factors("G" * vector + "TO" * tied + "L" * together)


def _missing_cells(variants: Sequence[Variant]) -> Iterator[Variant]:
    """The combinations of factors that no variant has, and why."""
    tried = {variant.factors for variant in variants}
    for size in range(1, len(Factor) + 1):
        for factors in (cell for cell in combinations(Factor, size) if cell not in tried):
            if Factor.TIE in factors and Factor.OPACITY not in factors:
                why = "tied asm is opaque unless added after O3, which scatters the values"
            elif Factor.TIE in factors:
                why = "a tied vector keeps all of its values live at once"
            else:
                why = "only a tie makes values both opaque and live at once in one instruction"
            yield Variant(
                name="+".join(factors),
                factors=factors,
                status=Status.UNREALISABLE,
                description="not built",
                remark=why,
            )
