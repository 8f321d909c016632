"""From values as people write them to values of their keys' types, and on to a config."""

import ast
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode

from ..utils.compat import UPSTREAM_KEYS
from ..utils.errors import UserError, nearest
from ..utils.sizes import SIZE_MULTIPLE
from .defaults import AUTO, AUTO_KEYS, get_cfg
from .loading import Code, flatten, read_yaml

# Detectron2 and d2kit's stored configs write ``auto`` as these values.
_MEANS_AUTO = {
    "DATALOADER.NUM_WORKERS": -1,
    "INPUT.TEST_ZOOM": 0,
    "MODEL.DIAGNET.DIAGONAL.EPOCH_ITERS": 0,
    "OUTPUT_DIR": "",
    "SEED": -1,
    "SOLVER.CHECKPOINT_PERIOD": 0,
    "TEST.EVAL_PERIOD": -1,
}
# Until the plan has chosen, these keys have such values, as their defaults would mean "none".
_UNTIL_PLANNED = {
    "INPUT.LETTERBOX": SIZE_MULTIPLE,
    "INPUT.WINDOW": [1.0, 1.0],
    "MODEL.MASK_ON": True,
}


def typed(values: Mapping[str, Any], source: object) -> dict[str, Any]:
    """``values`` with their keys' types, or ``auto``. A wrong key or value is refused."""
    cfg = get_cfg()
    defaults, result = flatten(cfg), {}
    for key, value in values.items():
        where = f"{source}: {key}"
        if key in UPSTREAM_KEYS and key not in defaults:
            if _decode(value, UPSTREAM_KEYS[key], where) != UPSTREAM_KEYS[key]:
                raise UserError(f"{where} needs Detectron2's main branch, and this is its 0.6")
        elif key not in defaults:
            same_name = [k for k in defaults if k.endswith(f".{key.rpartition('.')[2]}")]
            hint = nearest(key, same_name) or nearest(key, defaults)
            own = " Keys of your own need d2kit.register_config."
            raise UserError(f"{where} is not a config key that takes a value.{hint}{own}")
        elif key in AUTO_KEYS and value == AUTO:
            result[key] = AUTO
        else:
            value = _decode(value, defaults[key], where)
            _merge(cfg, key, value, defaults[key], where)
            result[key] = AUTO if key in _MEANS_AUTO and value == _MEANS_AUTO[key] else value
    return result


def _decode(value: Any, default: Any, where: str) -> Any:
    """Read text, and allow what yacs does not: 1 for 1.0, and a lone item for a list."""
    if isinstance(value, Code):
        raise UserError(f"{where} would run Python. Write its values out.")
    if isinstance(default, str):
        if value is None:
            return ""
        return value if isinstance(value, list | bool) else str(value)
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            if value in ("true", "false") or value.startswith("["):
                value = read_yaml(f"value: {value}", where)["value"]
    if isinstance(default, list | tuple):
        items = value if isinstance(value, list | tuple) else [value]
        wants_numbers = default and isinstance(default[0], int | float)
        if wants_numbers and any(isinstance(item, str) for item in items):
            raise UserError(f"{where} must be a list of numbers, not {value!r}")
        return type(default)(_nested_lists(item) for item in items)
    if isinstance(default, float) and type(value) is int:
        return float(value)
    return value


def _nested_lists(value: Any) -> Any:
    return [_nested_lists(item) for item in value] if isinstance(value, list | tuple) else value


def _merge(cfg: CfgNode, key: str, value: Any, default: Any, where: str) -> None:
    """Have yacs check the value's type. It takes None for any key, and only biases may be None."""
    mismatch = UserError(f"{where} must be of type {type(default).__name__}, not {value!r}")
    if value is None and default is not None and "BIAS" not in key:
        raise mismatch
    try:
        cfg.merge_from_list([key, _quoted(value)])
    except ValueError:
        raise mismatch from None


def _quoted(value: Any) -> Any:
    """yacs reads a string as a Python literal, which would turn the folder "2024" into a number."""
    return repr(value) if isinstance(value, str) else value


def to_config(values: Mapping[str, Any]) -> CfgNode:
    """A frozen config of :func:`typed` values. A key that is still ``auto`` has its default."""
    cfg = get_cfg()
    for key, value in values.items():
        if key not in AUTO_KEYS or value != AUTO:
            cfg.merge_from_list([key, _quoted(value)])
        elif key in _UNTIL_PLANNED:
            cfg.merge_from_list([key, _UNTIL_PLANNED[key]])
    cfg.freeze()
    return cfg


def with_values(cfg: CfgNode, values: Mapping[str, Any]) -> CfgNode:
    """A frozen copy of ``cfg`` with some other values."""
    return to_config(flatten(cfg) | dict(values))


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal, be they lists or tuples."""
    return _nested_lists(a) == _nested_lists(b)
