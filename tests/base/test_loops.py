from hypothesis import given
from hypothesis import strategies as st

from hotloop.base.loops import Loop, find_loops

graphs = st.integers(1, 8).flatmap(
    lambda n: st.fixed_dictionaries({i: st.lists(st.integers(0, n - 1), max_size=2) for i in range(n)})
)


def reachable(graph, starts):
    seen, pending = set(), list(starts)
    while pending:
        if (block := pending.pop()) not in seen:
            seen.add(block)
            pending += graph[block]
    return seen


@given(graphs)
def test_a_block_is_in_a_loop_exactly_when_it_can_run_twice(graph):
    loops = find_loops(graph, 0)
    assert {b for loop in loops for b in loop.blocks} == {
        b for b in reachable(graph, [0]) if b in reachable(graph, graph[b])
    }
    for loop in loops:
        assert loop.depth == sum(loop.blocks <= other.blocks for other in loops)


def test_nested_loops_come_outermost_first():
    graph = {0: [1], 1: [2], 2: [2, 3], 3: [1, 4], 4: [4, 5], 5: []}
    assert find_loops(graph, 0) == [
        Loop(1, frozenset({1, 2, 3}), 1),
        Loop(2, frozenset({2}), 2),
        Loop(4, frozenset({4}), 1),
    ]


def test_a_backward_branch_alone_is_no_loop():
    assert find_loops({0: [2], 1: [], 2: [1]}, 0) == []
