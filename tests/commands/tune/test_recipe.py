import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import DATA, hotloop_command, write
from hotloop import HotloopError, replay
from hotloop.base.fields import Fields
from hotloop.commands.tune import recipe
from hotloop.commands.tune.edits import Edits
from hotloop.commands.tune.recipe import Changes

# Stored recipes must keep working, so this file is never made again.
VERSION_1 = DATA / "attention_backward.v1.recipe.json"


def test_a_stored_recipe_still_gives_its_assembly(attention):
    stored = json.loads(VERSION_1.read_text())
    assert (
        hashlib.sha256(replay(attention, VERSION_1).best.assembly.encode()).hexdigest()
        == stored["assembly_sha256"]
    )
    stored["input"] |= {"kernels": [], "code_sha256": ""}
    assert json.loads(recipe.read(VERSION_1).dumps()) == stored | {
        "code_sha256": "",
        "version": 3,
        "mend": {},
        "schedule": None,
    }


numbers = st.frozensets(st.integers(0, 40))
orders = st.dictionaries(st.integers(0, 9), st.permutations(range(12)).map(tuple), max_size=2)


@given(
    st.none() | st.dictionaries(st.text(), st.builds(Edits, numbers, numbers, orders, numbers), max_size=2)
)
def test_changes_survive_json(edits):
    changes = Changes({"misched-cluster": "false"}, edits)
    assert Changes.from_json(Fields(json.loads(json.dumps(changes.to_json())))) == changes


def reverse_a_block(stored):
    orders = stored["mir"]["attention_backward"]["order"]
    block, runs = next(iter(orders.items()))
    orders[block] = " ".join(reversed(runs.split()))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda r: r["input"].update(sha256="0"), "made for another input"),
        (lambda r: r["toolchain"].update(version="3.8.0"), r"made with Triton 3\.8\.0.*not Triton 3\.9\.0"),
        (lambda r: r.update(version=99), "version 99"),
        (lambda r: r.update(format="other"), "not a hotloop recipe"),
        (lambda r: r.update(command="ls"), "unknown field, command"),
        (lambda r: r["settings"].update(load="plugin.so"), "unknown setting 'load'"),
        (lambda r: r["settings"].update({"amdgpu-sched-strategy": "fast"}), "cannot be 'fast'"),
        (lambda r: r["mir"].update(other={}), "edits other"),
        (lambda r: r["mir"]["attention_backward"].update(pin="0-999999999"), "not a number or a range"),
        (lambda r: r["mir"]["attention_backward"].update(pin="999999"), "do not fit"),
        (lambda r: r["mir"]["attention_backward"].pop("pin"), "gives other assembly"),
        (reverse_a_block, "data flow differs|side effects differ"),
        (lambda r: r.pop("input"), "lacks the field input"),
    ],
)
def test_a_recipe_that_does_not_match_is_refused(attention, tmp_path, edit, message):
    stored = json.loads(VERSION_1.read_text())
    edit(stored)
    with pytest.raises(HotloopError, match=rf"edited\.json: .*({message})"):
        replay(attention, write(tmp_path / "edited.json", json.dumps(stored)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_search_options_are_not_silently_ignored_beside_a_recipe(attention, tmp_path):
    done = hotloop_command("tune", attention, "--recipe", VERSION_1, "--out", tmp_path, "--no-fp-fusion")
    assert done.returncode == 2 and "cannot be used with --recipe" in done.stderr
