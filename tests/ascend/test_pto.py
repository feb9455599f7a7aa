import random
from pathlib import Path

import pytest

import hotloop
from helpers import write
from hotloop.ascend import pto

EXAMPLE = (Path(__file__).parents[2] / "examples/pto/attention_step_causal.pto").read_text()


def test_the_corpus_prints_back_byte_for_byte(corpus):
    texts = [path.read_bytes().decode() for path in (corpus / "pto").rglob("*.pto")]
    assert len(texts) > 170 and all(pto.parse(text).printed() == text for text in texts)


@pytest.mark.parametrize("seed", range(10))
def test_layout_changes_no_op(seed):
    rng = random.Random(seed)
    lines = []
    for line in EXAMPLE.split("\n"):
        lines += rng.choice([[], [""], ["// } pto.barrier <PIPE_V> {"]])
        lines.append(
            line.replace(" outs(", rng.choice([" outs(", "\n    outs("])) + rng.choice(["", " // {", "  "])
        )
    text = rng.choice(["\n", "\r\n"]).join(lines)
    file = pto.parse(text)
    assert file.printed() == text
    assert [(op.name, op.rest) for op in file.walk()] == [
        (op.name, op.rest) for op in pto.parse(EXAMPLE).walk()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_damaged_files_get_a_result_or_a_clear_error(seed, tmp_path):
    rng = random.Random(seed)
    for _ in range(20):
        start = rng.randrange(len(EXAMPLE))
        text = (
            EXAMPLE[:start]
            + rng.choice(["", "0", "?", "%x", "-", "{", "\n"])
            + EXAMPLE[start + rng.choice([0, 1, 3, 30]) :]
        )
        try:
            result = hotloop.sync_optimize(
                write(tmp_path / "k.pto", text), level=rng.choice(["safe", "aggressive"])
            )
        except hotloop.HotloopError as error:
            assert error.file.endswith("k.pto")
        else:
            assert (result.data is None) == (result.check.verdict == "unsafe")
