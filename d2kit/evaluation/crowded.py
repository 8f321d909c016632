"""An image of thousands of objects as parts that are matched apart, in far less time and memory."""

import numpy as np

from ..ops.neighbours import area, intersection, meeting_pairs

# An image with more pairs of a detection and an object than this is divided.
MAX_PAIRS = 4_000_000
_PART_SIZE = 1000


def parts(objects: np.ndarray, boxes: np.ndarray, areas: np.ndarray) -> tuple[np.ndarray, ...]:
    """The part of each object, and of each detection. No detection can match in another part.

    Args:
        objects, boxes: (O, 4) and (D, 4) XYXY.
        areas: (D,) of what is matched: the boxes, or their masks.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    of_objects, of_boxes = meeting_pairs(objects, boxes)
    # An IoU of 0.5 needs half of the detection. Less will do here, as a mask may pass its box.
    may_match = area(intersection(objects[of_objects], boxes[of_boxes])) > areas[of_boxes] / 4
    edges = of_objects[may_match], len(objects) + of_boxes[may_match]
    count = len(objects) + len(boxes)
    graph = coo_array((np.ones(may_match.sum()), edges), (count, count))
    _, groups = connected_components(graph, directed=False)
    part_of_group = np.bincount(groups).cumsum() // _PART_SIZE
    return tuple(np.split(part_of_group[groups], [len(objects)]))
