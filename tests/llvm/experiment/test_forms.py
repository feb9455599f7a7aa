"""Random straight-line kernels, with every form at random places, against an interpreter and the checker."""

import random
import re

import pytest

from bounded import TIE, each, kernel, load, store
from helpers import compiled
from hotloop.commands.ablate.variants import DESIGNS
from hotloop.llvm.experiment import boundaries, forms
from hotloop.llvm.ir.computation import fingerprint
from hotloop.llvm.ir.llvm_ir import Module


def random_kernel(rng):
    names, body = [f"%x{i}" for i in range(3)], "".join(load(f"%x{i}") for i in range(3))
    for i in range(20):
        body += f"  %y{i} = {rng.choice(['fsub', 'fdiv'])} float {rng.choice(names)}, {rng.choice(names)}\n"
        names.append(f"%y{i}")
        body += store(rng.choice(names)) * (rng.random() < 0.3)
    return kernel(body + "".join(map(store, names[-6:])))


def stored(text):
    """What the kernel stores, as expressions."""
    values, stores = {"poison": {}}, []
    for result, opcode, rest in re.findall(r"^  (?:(%\S+) = )?(\w+) (.*)", text, re.MULTILINE):
        operands = [values.get(name, name) for name in re.findall(r"%[\w.]+|poison", rest)]
        last = rest.split()[-1]
        if opcode == "store":
            stores.append(operands[0])
        elif opcode in ("fsub", "fdiv"):
            values[result] = hash((opcode, *operands))
        elif opcode == "insertelement":
            values[result] = {**operands[0], last: operands[1]}
        elif opcode in ("extractelement", "extractvalue"):
            values[result] = operands[0][last]
        elif opcode == "call" and rest.startswith("{"):
            values[result] = {str(index): value for index, value in enumerate(operands)}
        elif result and opcode in ("bitcast", "freeze", "call") and operands:
            values[result] = operands[0]
    return stores


@pytest.mark.parametrize("seed", range(30))
def test_every_form_keeps_the_values_and_erases_to_the_original(seed):
    rng = random.Random(seed)
    text = random_kernel(rng)
    chosen = set(rng.sample([f"%y{i}" for i in range(20)], 9))
    template = boundaries.opened(Module(text), lambda line: line.result in chosen, rng.choice([1, 2, 3, 8]))
    assert template.spots
    for design in DESIGNS:
        edited = forms.filled(template, design.form)
        assert stored(edited) == stored(text) and fingerprint(edited) == fingerprint(text), design.name
        if not design.ordinary:
            module = Module(edited)
            assert forms.filled(boundaries.lifted(module, boundaries.find(module)), forms.absent) == text, (
                design.name
            )


def test_llvm_takes_every_form(embedded):
    text = random_kernel(random.Random(0))
    template = boundaries.opened(Module(text), lambda line: line.opcode == "fsub", 4)
    assert all("s_endpgm" in compiled(embedded, forms.filled(template, design.form)) for design in DESIGNS)


@pytest.mark.parametrize("seed", range(30))
def test_the_checker_sees_every_fault_that_changes_a_store(seed):
    rng = random.Random(seed)
    text = random_kernel(rng)
    edited = forms.filled(
        boundaries.opened(Module(text), lambda line: line.opcode == "fdiv", 4), forms.on_vector(forms.tie)
    )
    for index in re.finditer(r"extractelement .*, i32 (\d)$", edited, re.MULTILINE):
        faulty = edited[: index.start(1)] + str(int(not int(index[1]))) + edited[index.end(1) :]
        assert (fingerprint(faulty) == fingerprint(text)) == (stored(faulty) == stored(text))
    assert fingerprint(edited.replace('"=v,0"', '"=v,v"')) != fingerprint(text)
    assert fingerprint(text.replace("store volatile", "store", 1)) != fingerprint(text)


@pytest.mark.parametrize(
    ("kind", "count", "sizes"), [("half", 3, [2, 1]), ("float", 13, [12, 1]), ("double", 7, [6, 1])]
)
def test_groups_fill_a_register_class(embedded, kind, count, sizes):
    text = kernel(each(load("%x{i}", kind), count) + each(store("%x{i}", kind), count))
    template = boundaries.opened(Module(text), lambda line: line.opcode == "load", 15)
    assert [len(spot.groups[0].inputs) for spot in template.spots] == sizes
    assert "s_endpgm" in compiled(embedded, forms.filled(template, forms.on_vector(forms.tie)))


@pytest.mark.parametrize("constant", ["zeroinitializer", "<float 1.0, float 2.0>", "splat (float 1.0)"])
def test_a_constant_vector_may_cross(constant):
    direct = kernel(store(constant, "<2 x float>"))
    tied = kernel(f"  %b = call <2 x float> {TIE}(<2 x float> {constant})\n" + store("%b", "<2 x float>"))
    assert (
        fingerprint(tied)
        == fingerprint(direct)
        != fingerprint(kernel(store("<float 2.0, float 1.0>", "<2 x float>")))
    )
