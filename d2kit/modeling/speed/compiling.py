"""torch.compile by region. Repeated blocks share their code, so it takes a fraction of the time."""

import torch
from detectron2.modeling.roi_heads import MaskRCNNConvUpsampleHead
from torch import nn

_BLOCK_NAMES = ("Block", "Bottleneck", "Stem", "ConvNormAct")


def compile_regions(model: nn.Module, dynamic: bool) -> None:
    """Compile a backbone's blocks, and the methods that a module lists in ``compile_methods``.

    Args:
        dynamic: whether image sizes vary. One compilation then serves them all.
    """
    torch._dynamo.config.recompile_limit = 64
    torch._dynamo.config.optimize_ddp = False
    torch.fx.experimental._config.use_duck_shape = False
    methods = getattr(model, "compile_methods", ())
    if isinstance(model, MaskRCNNConvUpsampleHead):
        methods, dynamic = ("layers",), False
    elif not methods and type(model).__name__.endswith(_BLOCK_NAMES):
        methods = ("forward",)
    for name in methods:
        setattr(model, name, torch.compile(getattr(model, name), dynamic=dynamic))
    if "forward" not in methods:
        for child in model.children():
            compile_regions(child, dynamic)
