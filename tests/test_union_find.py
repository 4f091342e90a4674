import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from uavseg.union_find import UnionFind


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_sets_are_the_connected_components_named_by_their_smallest_member(pairs):
    adjacency = np.zeros((20, 20))
    for pair in pairs:
        adjacency[pair] = 1
    components = connected_components(adjacency, directed=False)[1].tolist()
    sets = UnionFind(pairs)
    assert [sets.find(item) for item in range(20)] == [components.index(each) for each in components]
