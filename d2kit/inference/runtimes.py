"""The dense part of a network under OpenVINO, which on a CPU is faster than PyTorch."""

import io
import logging
import platform
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import flatten
from ..modeling.interface import PaddedModel
from ..ops.batch import Batch
from ..utils.errors import UserError
from ..utils.runtimes import import_openvino, is_in_a_fork, openvino_core
from ..utils.threads import rest_openmp
from . import compiled_cache
from .tracing import trace

Tensors = dict[str, Tensor]
Dense = Callable[[Batch], Tensors]

_INPUTS = ("images", "image_sizes")
# An output may have other names too.
_OUTPUT = "dense:"
# A graph of any size is traced at the first of these, and held against PyTorch at the second.
_TRACED_SIZE, _CHECKED_SIZE = (96, 128), (160, 96)
# The relative error of an output from which the graph is wrong, and not merely rounded.
_GROSS_ERROR = 0.25
# Each image in flight holds its own maps.
_MOST_STREAMS = 4
_NOT_IN_THE_GRAPH = ("MODEL.DEVICE", "MODEL.WEIGHTS")
_PROCESSOR_FACTS = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")

logger = logging.getLogger(__name__)


def uses_openvino(cfg: CfgNode, model: PaddedModel, square: int) -> bool:
    """
    Args:
        square: the side of all of the model's inputs, or 0 if they vary.
    """
    if cfg.SPEED.RUNTIME == "pytorch":
        return False
    obstacle = _obstacle(cfg, model, square)
    if obstacle and cfg.SPEED.RUNTIME == "openvino":
        raise UserError(f"SPEED.RUNTIME cannot be openvino: {obstacle}. Set it to auto.")
    # On other processors it is unmeasured.
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return not obstacle and (is_x86 or cfg.SPEED.RUNTIME == "openvino")


def _obstacle(cfg: CfgNode, model: PaddedModel, square: int) -> str:
    if cfg.MODEL.DEVICE != "cpu":
        return "the device is not the CPU"
    if not cfg.SPEED.FAST:
        return "SPEED.FAST is false"
    if not model.traceable or model.users_parts() or any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE):
        return "this model cannot be traced"
    if not square and not model.traces_at_any_size():
        return "this model is traced at one size, and its images have several"
    if is_in_a_fork():
        return "this process is a fork of one that has used OpenVINO"
    return "" if find_spec("openvino") else "the package openvino is not installed"


def under_openvino(
    function: Dense, owner: nn.Module, cfg: CfgNode, half: bool, only_side: int = 0
) -> Dense:
    """``function`` for test batches, or itself if OpenVINO fails at it.

    Args:
        owner: holds its weights, in float32.
        half: compute in bfloat16.
        only_side: above 0, it can be traced only for this square. Other sizes stay in PyTorch.
    """
    try:
        return Compiled(function, owner, cfg, half, only_side)
    except Exception as error:  # The exporter and OpenVINO each have errors of their own.
        cause = " ".join(str(error).split())[:300]
        if cfg.SPEED.RUNTIME == "openvino":
            raise UserError(f"OpenVINO cannot run this model ({cause})") from None
        logger.warning(f"PyTorch runs this model, since OpenVINO cannot ({cause})")
        return function


class Compiled:
    """One image gets all threads. Several run side by side, which wastes less of them."""

    def __init__(
        self, function: Dense, owner: nn.Module, cfg: CfgNode, half: bool, only_side: int
    ) -> None:
        self.function, self.only_side = function, only_side
        self._openvino = import_openvino()
        self._core, self._precision = openvino_core(), "bf16" if half else "f32"
        self._threads = torch.get_num_threads()
        # Images side by side leave a quarter of the threads to the rest of the model.
        self.spare_threads = max(self._threads // 4, 1)
        self.streams = min(self._threads - self._threads // 4, _MOST_STREAMS)
        self._pool = ThreadPoolExecutor(self.streams)
        self._models: dict[int, Any] = {}  # by their number of streams
        self._lock, self._local = threading.Lock(), threading.local()

        facts = [self._core.get_property("CPU", name) for name in _PROCESSOR_FACTS]
        facts += [self._openvino.__version__, self._precision, only_side, function.__qualname__]
        file = compiled_cache.file_for(owner, [*facts, _model_settings(cfg)])
        if (stored := compiled_cache.read(file)) is None:
            stored = self._compile(owner)
            compiled_cache.store(file, stored)
        self._stored = self._openvino.Tensor(stored, shared_memory=True)

    def __call__(self, batch: Batch) -> Tensors:
        if not self.takes(batch):
            return self.function(batch)
        if self._threads > 1:
            rest_openmp()
        return self._of_image(batch, 0, 1) if len(batch["images"]) == 1 else self.begin(batch)()

    def begin(self, batch: Batch) -> Callable[[], Tensors]:
        """Start on a batch beside any others. The returned function waits for its result."""
        images = range(len(batch["images"]))
        futures = [self._pool.submit(self._of_image, batch, i, self.streams) for i in images]

        def result() -> Tensors:
            first, *others = each = [future.result() for future in futures]
            return (
                {name: torch.cat([own[name] for own in each]) for name in first}
                if others
                else first
            )

        return result

    def takes(self, batch: Batch) -> bool:
        if is_in_a_fork():
            return False
        return not self.only_side or batch["images"].shape[1:3] == (self.only_side, self.only_side)

    def _of_image(self, batch: Batch, index: int, streams: int) -> Tensors:
        if not hasattr(self._local, "request"):  # A request serves one thread.
            self._local.request = self._model(streams).create_infer_request()
        inputs = {name: batch[name][index : index + 1].numpy() for name in _INPUTS}
        outputs = self._local.request.infer(inputs, share_inputs=True)
        tensors = {
            name.removeprefix(_OUTPUT): torch.from_numpy(value)
            for port, value in outputs.items()
            for name in port.get_names()
            if name.startswith(_OUTPUT)
        }
        return {name: x.permute(0, 3, 1, 2) if x.dim() == 4 else x for name, x in tensors.items()}

    def _model(self, streams: int) -> Any:
        with self._lock:
            if streams not in self._models:
                options = self._options(streams)
                self._models[streams] = self._core.import_model(self._stored, "CPU", options)
            return self._models[streams]

    def _options(self, streams: int) -> dict[str, Any]:
        threads = self._threads if streams == 1 else self._threads - self._threads // 4
        return {
            "INFERENCE_PRECISION_HINT": self._precision,
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(streams),
            "ENABLE_CPU_PINNING": False,  # Several processes would all take the first cores.
        }

    def _compile(self, owner: nn.Module) -> np.ndarray:
        graph = self._core.read_model(self._trace(owner))
        _keep_coordinates_exact(graph)
        self._models[1] = self._core.compile_model(graph, "CPU", self._options(1))
        self._check()
        self._models[1].export_model(exported := io.BytesIO())
        return np.frombuffer(exported.getbuffer(), np.uint8)

    def _example(self, size: tuple[int, int]) -> Batch:
        height, width = (self.only_side, self.only_side) if self.only_side else size
        noise = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8)
        sizes = torch.tensor([[height - 8, width - 16]])
        return {"images": torch.from_numpy(noise), "image_sizes": sizes}

    @torch.no_grad()
    def _trace(self, owner: nn.Module) -> bytes:
        def channels_last(*inputs: Tensor) -> list[Tensor]:
            outputs = self.function(dict(zip(_INPUTS, inputs, strict=True))).values()
            return [x.permute(0, 2, 3, 1) if x.dim() == 4 else x for x in outputs]

        example = self._example(_TRACED_SIZE)
        free_axes = {} if self.only_side else {"images": {1: "height", 2: "width"}}
        outputs = [_OUTPUT + name for name in self.function(example)]
        return trace(channels_last, owner, example, outputs, free_axes)

    @torch.no_grad()
    def _check(self) -> None:
        example = self._example(_CHECKED_SIZE)
        actual = self(example)
        for name, expected in self.function(example).items():
            own, allowed = actual[name], _GROSS_ERROR * expected.norm()
            if own.shape != expected.shape or not (own - expected).norm() <= allowed:
                raise RuntimeError(f"its {name} differs from PyTorch's")


def _model_settings(cfg: CfgNode) -> list[tuple[str, str]]:
    return sorted(
        (key, repr(list(value) if isinstance(value, tuple) else value))
        for key, value in flatten(cfg).items()
        if key.startswith(("MODEL.", "INPUT.FORMAT")) and not key.startswith(_NOT_IN_THE_GRAPH)
    )


def _keep_coordinates_exact(graph: Any) -> None:
    """What is computed from shapes alone, such as positions and indices, stays in float32."""
    from_pixels: set[str] = set()
    from_shapes: set[str] = set()
    for node in graph.get_ordered_ops():
        sources = {port.get_source_output().get_node().get_name() for port in node.inputs()}
        if node.get_type_name() == "ShapeOf":
            from_shapes.add(node.get_name())
        elif node.get_type_name() == "Parameter" or sources & from_pixels:
            from_pixels.add(node.get_name())
        elif sources & from_shapes:
            from_shapes.add(node.get_name())
            node.get_rt_info()["precise_0"] = ""
