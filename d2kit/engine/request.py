"""What the user asked of `d2kit train`, checked as far as it can be without reading data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog

from ..checkpoint.run_folder import RunFolder
from ..config import Settings, find_config, packaged_configs
from ..config.loading import Origin, file_layers
from ..config.settings import command_line, merge
from ..config.validation import choose_device, validate
from ..data import catalog
from ..data.records import Split
from ..utils.errors import UserError
from .backbones import backbone_layer
from .planning import output_folder, scaled_to_batch


@dataclass
class Request:
    settings: Settings
    folder: RunFolder
    device: str
    resume: bool = False
    eval_only: bool = False
    names_config: bool = True  # False if the config is the default, for want of another
    # Datasets from DatasetCatalog, which other processes may not have registered.
    registered: dict[str, Split] = field(default_factory=dict)

    def dataset_names(self, settings: Settings) -> list[str]:
        if settings["DATASETS.PATH"]:
            return []
        return [*([] if self.eval_only else settings["DATASETS.TRAIN"]), *settings["DATASETS.TEST"]]

    def load_registered(self) -> None:
        for name in self.dataset_names(self.settings):
            if name in DatasetCatalog and catalog.standard_location(name) is None:
                self.registered[name] = catalog.load_split(name)


def make_request(
    config_file: str | Path | None = None,
    data: str | Path | Sequence[str | Path] | None = None,
    opts: Sequence[Any] = (),
    resume: bool = False,
    eval_only: bool = False,
    batch_size: int | None = None,
    processes: int = 1,
    backbone: str | None = None,
) -> Request:
    file = find_config(config_file or packaged_configs() / "default.yaml")
    layers, options = file_layers(file), command_line(opts)
    if data:
        first, *more = [data] if isinstance(data, str | Path) else data
        paths = {"DATASETS.PATH": str(first)} | (
            {"DATASETS.MORE_PATHS": list(map(str, more))} if more else {}
        )
        if twice := sorted(paths.keys() & options.values.keys()):
            raise UserError(f"--data and {twice[0]} both name the data; give one")
        options.values.update(paths)
    by_name = sorted(options.values.keys() & {"DATASETS.TRAIN", "DATASETS.TEST"})
    if by_name and options.values.get("DATASETS.PATH"):
        raise UserError(f"--data and {by_name[0]} both name the data; give one")
    home = RunFolder(file.parent)
    if layers[-1].origin == Origin.DUMP and file == home.config and home.weights():
        # A run's own config means that run, wherever it is now.
        options.values.setdefault("OUTPUT_DIR", str(home.path))
    settings = merge([*layers, options])
    if backbone:
        settings = merge([*layers, backbone_layer(backbone, settings, options), options])
    if path := settings["DATASETS.PATH"]:
        settings.values["DATASETS.PATH"] = _existing(path)
    if more := settings["DATASETS.MORE_PATHS"]:
        if not path:
            raise UserError("DATASETS.MORE_PATHS adds to DATASETS.PATH, which is not set")
        settings.values["DATASETS.MORE_PATHS"] = list(map(_existing, more))
    validate(settings.config())
    folder = RunFolder(output_folder(settings, file))
    settings.choose("OUTPUT_DIR", str(folder.path), "named after the config and the data")
    settings = scaled_to_batch(settings, batch_size, processes)
    device = choose_device(settings["MODEL.DEVICE"])
    return Request(settings, folder, device, resume, eval_only, names_config=bool(config_file))


def _existing(path: str | Path) -> str:
    if not Path(path).expanduser().exists():
        raise UserError(f"{path}: no such folder or file")
    return str(Path(path).expanduser().absolute())
