"""Yaml files and ``KEY VALUE`` pairs as a config."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import detectron2
import yaml
from detectron2.config import CfgNode

from ..utils.compat import UPSTREAM_KEYS
from ..utils.errors import UserError, nearest
from ..utils.files import parse_yaml, read_text
from .defaults import get_cfg

_SIZES = ("INPUT.MIN_SIZE", "INPUT.MAX_SIZE", "INPUT.LETTERBOX")


def packaged_configs() -> Path:
    """configs/: inside the package once installed, beside it in a checkout."""
    inside = Path(__file__).parents[1] / "configs"
    return inside if inside.is_dir() else Path(__file__).parents[2] / "configs"


def find_config(name: str | Path, relative_to: Path = Path()) -> Path:
    """A file by its path, by its name among the packaged configs, or in Detectron2's model zoo."""
    packaged = packaged_configs()
    zoo = Path(detectron2.__file__).parent / "model_zoo" / "configs"
    short = str(name).removeprefix("configs/")
    for path in (relative_to / Path(name).expanduser(), packaged / short, zoo / short):
        if path.is_file():
            return path
    known = [file.relative_to(packaged).as_posix() for file in packaged.rglob("*.yaml")]
    raise UserError(f"{relative_to / name}: no such config.{nearest(short, known)}")


class _Code:
    """Stands for a value that a YAML tag would have computed in Python."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        if repeated := [key for i, (key, _) in enumerate(node.value) if key.value in names[:i]]:
            problem = f"{repeated[0].value} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=repeated[0].start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: _Code())


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in node.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def read_yaml(text: str, source: object) -> dict[str, Any]:
    values = parse_yaml(text, source, _Loader) or {}
    if not isinstance(values, dict):
        raise UserError(f"{source}: must map keys to values")
    return values


def layers(file: Path, heirs: tuple[Path, ...] = ()) -> list[tuple[str, dict[str, Any]]]:
    """The name and the flat values of each ``_BASE_`` of a file, and then of the file."""
    if file.resolve() in heirs:
        raise UserError(f"{file}: is its own _BASE_")
    values = flatten(read_yaml(read_text(file), file))
    bases = values.pop("_BASE_", [])
    bases = [
        find_config(str(b), file.parent) for b in (bases if isinstance(bases, list) else [bases])
    ]
    inherited = [layer for base in bases for layer in layers(base, (*heirs, file.resolve()))]
    return [*inherited, (str(file), values)]


def parse_opts(opts: Sequence[Any]) -> dict[str, Any]:
    """``KEY VALUE`` pairs by key."""
    if len(opts) % 2:
        raise UserError(
            f"Options come as KEY VALUE pairs, but these are {' '.join(map(str, opts))}"
        )
    return dict(zip(opts[::2], opts[1::2], strict=True))


def load_config(name: str | Path, opts: Sequence[Any] = ()) -> CfgNode:
    """The defaults, under a config file, under ``KEY VALUE`` pairs."""
    overrides = parse_opts(opts)
    merged: dict[str, tuple[str, Any]] = {}
    for source, values in [*layers(find_config(name)), ("command line", overrides)]:
        # A length that is given later replaces all that was said of it before.
        if "SOLVER.MAX_ITER" in values or "SOLVER.EPOCHS" in values:
            merged.pop("SOLVER.EPOCHS", None)
            merged.pop("SOLVER.ITER_RANGE", None)
        # Detectron2's own sizes, given later, replace a letterbox. DiagNet keeps its square.
        resizes = any(key.startswith(_SIZES) for key in values)
        square = str(values.get("INPUT.LETTERBOX", 0)) != "0"
        if resizes and not square and "DiagNet" not in merged.get("MODEL.META_ARCHITECTURE", ()):
            for name in ("LETTERBOX", "TEST_ZOOM", "MOSAIC", "SCALE", "SHIFT"):
                merged.pop(f"INPUT.{name}", None)
        if "DATASETS.TRAIN" in values:
            merged.pop("DATASETS.PATH", None)
        merged |= {key: (source, value) for key, value in values.items()}
    cfg = get_cfg()
    known = flatten(cfg)
    for key, (source, value) in merged.items():
        if key not in UPSTREAM_KEYS or key in known or source == "command line":
            set_key(cfg, key, value, source)
    return cfg


def parse_config(text: str, source: object) -> CfgNode:
    """A config that was stored whole, by this or another version of Detectron2."""
    cfg = get_cfg()
    known = flatten(cfg)
    for key, value in flatten(read_yaml(text, source)).items():
        if key not in UPSTREAM_KEYS or key in known:
            set_key(cfg, key, value, source)
    return cfg


def set_key(cfg: CfgNode, key: str, value: Any, source: object) -> None:
    *parents, name = key.split(".")
    node: Any = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, CfgNode) else None
    if not isinstance(node, CfgNode) or name not in node or isinstance(node[name], CfgNode):
        known = flatten(cfg)
        same_name = [k for k in known if k.endswith(f".{name}")]
        hint = nearest(key, same_name) or nearest(key, known)
        raise UserError(f"{source}: {key} is not a config key that takes a value.{hint}")
    if isinstance(value, _Code):
        raise UserError(
            f"{source}: {key} would run Python. Write its values out, as "
            "configs/baselines/retinanet_R_50_FPN_1x.yaml does for RetinaNet's anchor sizes."
        )
    node[name] = _coerce(value, node[name], f"{source}: {key}")


def _coerce(value: Any, default: Any, where: str) -> Any:
    if isinstance(default, str):
        if not isinstance(value, list | bool):
            return "" if value is None else str(value)
    elif isinstance(value, str):
        try:
            value = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            if value in ("true", "false") or value.startswith("["):
                value = read_yaml(f"value: {value}", where)["value"]
    if isinstance(default, list | tuple):
        items = value if isinstance(value, list | tuple) else [value]
        if (
            default
            and isinstance(default[0], int | float)
            and any(isinstance(i, str) for i in items)
        ):
            raise UserError(f"{where} must be a list of numbers, not {value!r}")
        return type(default)(items)
    if type(default) is float and type(value) is int:
        return float(value)
    if default is None or type(value) is type(default) or (value is None and "_BIAS" in where):
        return value
    raise UserError(f"{where} must be of type {type(default).__name__}, not {value!r}")
