"""CUDA graphs: a whole step, recorded once for each shape of batch that keeps recurring."""

import gc
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

Tensors = dict[str, Tensor]

_EAGER_CALLS = 2  # for each shape, before it is recorded
_MAX_GRAPHS = 96
# On a larger batch the GPU hides the cost of launching kernels, and a graph only takes memory.
_MAX_PIXELS = 8_000_000


class Graphed:
    """Calls ``function``, which must not synchronise with the host, on batches on ``device``."""

    def __init__(
        self, function: Callable[[Tensors], Tensors], device: torch.device, enabled: bool
    ) -> None:
        self.function, self.device, self.enabled = function, device, enabled
        self.reset()

    def reset(self) -> None:
        """Forget the graphs, because ``function`` will now do something else."""
        self._seen: Counter[tuple] = Counter()
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, Tensors, Tensors]] = {}
        self._buffers: Tensors = {}  # the inputs' memory, which the graphs share
        self._pool = torch.cuda.graph_pool_handle() if self.enabled else None

    def __call__(self, batch: Tensors) -> Tensors:
        key = tuple(value.shape for value in batch.values())
        if key not in self._graphs:
            inputs = {k: v.to(self.device, non_blocking=True) for k, v in batch.items()}
            if not self._should_record(key, batch):
                return self.function(inputs)
            self._record(key, inputs)
        graph, inputs, outputs = self._graphs[key]
        for name, value in batch.items():
            inputs[name].copy_(value, non_blocking=True)
        graph.replay()
        # The graphs share their memory, so the next replay may overwrite these.
        return {name: value.clone() for name, value in outputs.items()}

    def _record(self, key: tuple, batch: Tensors) -> None:
        inputs = {}
        for name, value in batch.items():
            if name not in self._buffers or len(self._buffers[name]) < value.numel():
                self._buffers[name] = value.new_empty(value.numel())
            inputs[name] = self._buffers[name][: value.numel()].view(value.shape)
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Destroying some older graph now would invalidate this one.
        try:
            # The loader's thread pins memory meanwhile, which the default mode forbids.
            with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                self._graphs[key] = graph, inputs, self.function(inputs)
        finally:
            if collecting:
                gc.enable()

    def _should_record(self, key: tuple, batch: Tensors) -> bool:
        if not self.enabled or batch["images"][..., 0].numel() > _MAX_PIXELS:
            return False
        self._seen[key] += 1
        if self._seen[key] <= _EAGER_CALLS or len(self._graphs) >= _MAX_GRAPHS:
            return False
        # The graphs' memory is not lent to the eager calls of new shapes: both must fit.
        total = torch.cuda.get_device_properties(self.device).total_memory
        return torch.cuda.max_memory_allocated(self.device) < total / 3
