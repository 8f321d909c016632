"""Class layers across two lists of classes. A class's rows follow its name."""

import logging

from torch import Tensor

from ..modeling.interface import ClassLayer, PaddedModel
from .weights import Weights

logger = logging.getLogger(__name__)


def carry_classes(
    model: PaddedModel, state: dict[str, Tensor], weights: Weights, fine_tune: bool
) -> dict[str, Tensor]:
    """The model's class layers, with the rows from ``state`` of each class that it knows."""
    old, new = weights.classes, model.cfg.DATASETS.CLASSES
    names = {module: name for name, module in model.network.named_modules()}
    layers = {
        key: (layer, value.detach())
        for layer in model.class_layers()
        for key, value in layer.layer.named_parameters(names[layer.layer], recurse=False)
        if key in state
    }
    if old and all(_fits(state[key], own, layer, len(old)) for key, (layer, own) in layers.items()):
        if old == new:
            return {}
        known = [name for name in new if name in old]
        fresh = [name for name in new if name not in old]
        logger.info(
            f"Classes are matched with those of {weights.source} by name: {len(known)} keep their "
            f"weights" + (f", and {fresh} start afresh." if fresh else ".")
        )
        return {key: _by_name(state[key], own, x, old, new) for key, (x, own) in layers.items()}
    if not fine_tune:
        return {}
    replaced = {key: own for key, (_, own) in layers.items() if own.shape != state[key].shape}
    if replaced:
        logger.info(f"{weights.source} has other classes, so the class layers start afresh.")
    elif layers:
        logger.warning(
            f"{weights.source} does not name its classes. They are taken to be {new}, in order."
        )
    return replaced


def _fits(stored: Tensor, own: Tensor, layer: ClassLayer, classes: int) -> bool:
    rows = sum(part.numel() for part in layer.rows(classes))
    return stored.shape == (rows, *own.shape[1:])


def _by_name(
    stored: Tensor, own: Tensor, layer: ClassLayer, old: list[str], new: list[str]
) -> Tensor:
    (old_rows, old_shared), (new_rows, new_shared) = layer.rows(len(old)), layer.rows(len(new))
    places = {name: i for i, name in enumerate(old)}
    result, stored = own.clone(), stored.to(own)
    result[new_shared] = stored[old_shared]
    for i, name in enumerate(new):
        if name in places:
            result[new_rows[i]] = stored[old_rows[places[name]]]
    return result
