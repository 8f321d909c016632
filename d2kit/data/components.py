"""Connected components of a graph."""

import warnings

import numpy as np

with warnings.catch_warnings():  # The import would add a filter to the calling program's.
    from scipy.sparse import coo_array, csgraph


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """(count,) a number for each node, which the nodes that ``pairs`` (P, 2) connect share."""
    graph = coo_array((np.ones(len(pairs), bool), pairs.T), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]
