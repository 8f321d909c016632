"""The dense part of a network under OpenVINO, which on a CPU is faster than PyTorch."""

import io
import logging
import platform
import threading
from collections.abc import Callable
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
from ..utils.runtimes import import_openvino
from . import compiled_cache
from .tracing import trace

Tensors = dict[str, Tensor]
Dense = Callable[[Batch], Tensors]

_INPUTS = ("images", "image_sizes")
# A graph of any size is traced at the first of these, and held against PyTorch at the second.
_TRACED_SIZE, _CHECKED_SIZE = (96, 128), (160, 96)
# The relative error of an output from which the graph is wrong, and not merely rounded.
_GROSS_ERROR = 0.25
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
        raise UserError(f"SPEED.RUNTIME cannot be openvino: {obstacle}. Leave it out.")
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
        return _Compiled(function, owner, cfg, half, only_side)
    except (RuntimeError, ImportError) as error:
        cause = " ".join(str(error).split())[:300]
        if cfg.SPEED.RUNTIME == "openvino":
            raise UserError(f"OpenVINO cannot run this model ({cause})") from None
        logger.warning(f"PyTorch runs this model, since OpenVINO cannot ({cause})")
        return function


class _Compiled:
    def __init__(
        self, function: Dense, owner: nn.Module, cfg: CfgNode, half: bool, only_side: int
    ) -> None:
        self.function, self.only_side = function, only_side
        openvino = import_openvino()
        core, precision = openvino.Core(), "bf16" if half else "f32"
        options = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # Several processes would all take the first cores.
        }
        processor = [core.get_property("CPU", name) for name in _PROCESSOR_FACTS]
        facts = [openvino.__version__, processor, precision, only_side, function.__qualname__]
        file = compiled_cache.file_for(owner, [*facts, _model_settings(cfg)])
        self._local = threading.local()  # A request serves one thread.
        try:
            self._stored = openvino.Tensor(np.fromfile(file, np.uint8), shared_memory=True)
            self._model = core.import_model(self._stored, "CPU", options)
            compiled_cache.mark_as_used(file)
        except (OSError, RuntimeError):
            graph = core.read_model(self._trace(owner))
            _keep_coordinates_exact(graph)
            self._model = core.compile_model(graph, "CPU", options)
            self._check()
            self._model.export_model(blob := io.BytesIO())
            compiled_cache.store(file, blob.getbuffer())

    def __call__(self, batch: Batch) -> Tensors:
        if self.only_side and batch["images"].shape[1:3] != (self.only_side, self.only_side):
            return self.function(batch)
        each = [self._of_image(batch, index) for index in range(len(batch["images"]))]
        if len(each) > 1:
            each = [{name: torch.cat([own[name] for own in each]) for name in each[0]}]
        return {name: x.permute(0, 3, 1, 2) if x.dim() == 4 else x for name, x in each[0].items()}

    def _of_image(self, batch: Batch, index: int) -> Tensors:
        if not hasattr(self._local, "request"):
            self._local.request = self._model.create_infer_request()
        inputs = {name: batch[name][index : index + 1].numpy() for name in _INPUTS}
        outputs = self._local.request.infer(inputs, share_inputs=True)
        return {port.any_name: torch.from_numpy(value) for port, value in outputs.items()}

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
        return trace(channels_last, owner, example, list(self.function(example)), free_axes)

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
    from_pixels, from_shapes = set(), set()
    for node in graph.get_ordered_ops():
        sources = {port.get_source_output().get_node().get_name() for port in node.inputs()}
        if node.get_type_name() == "ShapeOf":
            from_shapes.add(node.get_name())
        elif node.get_type_name() == "Parameter" or sources & from_pixels:
            from_pixels.add(node.get_name())
        elif sources & from_shapes:
            from_shapes.add(node.get_name())
            node.get_rt_info()["precise_0"] = ""
