"""What every form of an exported file offers to its check and its scoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from detectron2.structures import Instances

from ..utils.runtimes import import_onnxruntime
from .detector import Detector


class DiffersError(Exception):
    """Says how a graph differs from PyTorch."""


class Form(ABC):
    """Images are (H, W, 3) uint8 RGB."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector

    @abstractmethod
    def trace(self) -> onnx.ModelProto: ...

    def metadata(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def opened(self, graph: onnx.ModelProto) -> Callable[[np.ndarray], Instances]:
        """What a user of the file finds in an image."""

    @abstractmethod
    def beside_pytorch(
        self, graph: onnx.ModelProto
    ) -> Callable[[np.ndarray], tuple[Instances, Instances]]:
        """What PyTorch and the graph find in the same resized pixels of an image."""


def runner(graph: onnx.ModelProto) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
    """The graph under ONNX Runtime."""
    onnxruntime = import_onnxruntime()
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, providers)

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return session.run(None, inputs)
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException) as error:
            raise DiffersError(f"it does not run ({str(error)[:200]})") from None

    return run
