"""Yaml files and ``KEY VALUE`` pairs as layers of values. Nothing in them is run."""

import logging
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import detectron2
import yaml
from detectron2.config import get_cfg as stock_config

from ..utils.errors import UserError, nearest
from ..utils.files import parse_yaml, read_text
from .arithmetic import computed

_ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
TEST_SIZES = ("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST")
REPLACED_SIZES = "INPUT.REPLACED_SIZES_TEST"
# A run writes these into its stored config for Detectron2's tools. d2kit does without them.
FOR_STOCK_TOOLS = (
    REPLACED_SIZES,
    "MODEL.APN.SQUARE_TEST",
    "MODEL.DIAGNET.SCALE_TEST",
    "MODEL.DIAGNET.SQUARE_TEST",
)

logger = logging.getLogger(__name__)


class Origin(IntEnum):
    PACKAGED = 0  # d2kit's or Detectron2's own file, or a checkpoint
    DUMP = 1  # a config that a run wrote out whole
    BASE = 2  # a file of the user's that another inherits, and that may serve several models
    FILE = 3
    COMMAND_LINE = 4


class Layer(NamedTuple):
    source: str
    origin: Origin
    values: dict[str, Any]  # by dotted key


def packaged_configs() -> Path:
    """configs/: inside the package once installed, beside it in a checkout."""
    inside = Path(__file__).parents[1] / "configs"
    return inside if inside.is_dir() else Path(__file__).parents[2] / "configs"


def find_config(name: str | Path, relative_to: Path = Path()) -> Path:
    """A file by its path, by its name among the packaged configs, or in Detectron2's model zoo."""
    packaged = packaged_configs()
    short = str(name).removeprefix("configs/")
    for path in (relative_to / Path(name).expanduser(), packaged / short, _ZOO / short):
        if path.is_file():
            return path
    known = [file.relative_to(packaged).as_posix() for file in packaged.rglob("*.yaml")]
    raise UserError(f"{relative_to / name}: no such config.{nearest(short, known)}")


class Code:
    """Stands for a value that a YAML tag would have computed in Python."""


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        if repeated := [key for i, (key, _) in enumerate(node.value) if key.value in names[:i]]:
            problem = f"{repeated[0].value} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=repeated[0].start_mark)
        return super().construct_mapping(node, deep)


def _arithmetic(loader: _Loader, node: yaml.Node) -> Any:
    try:
        (argument,) = node.value
        return computed(argument.value)
    except (ValueError, AttributeError):
        return Code()


_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:eval", _arithmetic)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: Code())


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


def as_planned(values: dict[str, Any]) -> dict[str, Any]:
    """A stored config without what it says for Detectron2's tools. A size that was edited stays."""
    match values.get(REPLACED_SIZES):
        case [[_, _], [_, _]] as replaced:
            planned = {key: value for key, value in values.items() if key not in FOR_STOCK_TOOLS}
            for key, (own, written) in zip(TEST_SIZES, replaced, strict=True):
                if planned.get(key) == written:
                    planned[key] = own
            return planned
    return values


def file_layers(file: Path, heirs: tuple[Path, ...] = ()) -> list[Layer]:
    """Each ``_BASE_`` of a file, and then the file."""
    if file.resolve() in heirs:
        raise UserError(f"{file}: is its own _BASE_")
    values = as_planned(flatten(read_yaml(read_text(file), file)))
    names = values.pop("_BASE_", [])
    layers = []
    for name in names if isinstance(names, list) else [names]:
        layers += file_layers(find_config(str(name), file.parent), (*heirs, file.resolve()))
    return [*layers, Layer(str(file), _origin(file, values, inherited=bool(heirs)), values)]


def _origin(file: Path, values: dict[str, Any], inherited: bool) -> Origin:
    if any(file.resolve().is_relative_to(home.resolve()) for home in (packaged_configs(), _ZOO)):
        return Origin.PACKAGED
    stock_keys = flatten(stock_config()).keys()
    if len(stock_keys & values.keys()) > 0.9 * len(stock_keys):
        return Origin.DUMP
    return Origin.BASE if inherited else Origin.FILE


def parse_opts(opts: Sequence[Any]) -> dict[str, Any]:
    """``KEY VALUE`` pairs by key. Of a key that is repeated, the last value counts."""
    if len(opts) % 2:
        given = " ".join(map(str, opts))
        raise UserError(f"Options come as KEY VALUE pairs, but these are {given}")
    values: dict[str, Any] = {}
    for key, value in zip(opts[::2], opts[1::2], strict=True):
        if values.get(key, value) != value:
            logger.warning(f"{key} is given twice: {value} replaces {values[key]}.")
        values[key] = value
    return values
