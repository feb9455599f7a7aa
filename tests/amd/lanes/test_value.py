"""What is known of an expression holds whatever its symbols turn out to be."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hotloop.amd.lanes.value import LANE, Value, known, opaque

words = st.sampled_from([0, 1, 3, 4, 16, 255, 0xFF00, 2**31, 2**32 - 1]) | st.integers(0, 2**32 - 1)
BINARY = {name: getattr(operator, name) for name in "add sub mul and_ or_ xor lshift rshift".split()}
trees = st.recursive(
    words | st.sampled_from(["x", "y", "lane"]),
    lambda inner: st.tuples(st.sampled_from([*BINARY, "invert"]), inner, inner),
    max_leaves=8,
)


def evaluated(tree, leaves, number):
    if not isinstance(tree, tuple):
        return leaves[tree] if isinstance(tree, str) else number(tree)
    name, a, b = tree[0], *(evaluated(each, leaves, number) for each in tree[1:])
    return ~a if name == "invert" else BINARY[name](a, b & number(31) if "shift" in name else b)


@settings(max_examples=400)
@given(st.lists(trees, min_size=1, max_size=3), words, words)
def test_bits_and_distances_hold(expressions, x, y):
    def constant(word):
        return np.full_like(LANE, word)

    parts = {}
    for tree in expressions:
        value = evaluated(tree, {"x": opaque("x"), "y": opaque("y"), "lane": Value(LANE)}, known)
        real = evaluated(tree, {"x": constant(x), "y": constant(y), "lane": LANE}, constant)
        assert ((real & ~value.unknown) == value.ones).all()
        assert not ((real - value.number) & ~value.spread).any()
        symbols = np.broadcast_to(value.symbol, real.shape)
        for symbol, part in zip(symbols.flat, (real - value.number).flat, strict=True):
            assert parts.setdefault(symbol, part) == part


def test_sums_and_products_are_equal_however_they_are_written():
    x = opaque("x")
    assert ((x + known(1)) * known(4)).equals((x << known(2)) + known(4))
    assert (x + Value(LANE) - x).equals(Value(LANE))
