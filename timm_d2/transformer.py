"""The outputs of a plain transformer's blocks as maps."""

from typing import Any

import torch
from torch import Tensor, nn

# Plain attention holds a matrix of all pairs of patches, which beyond this is too large.
_MOST_PIXELS_UNFUSED = 640 * 640


def bicubic_weights(old: int, new: int, device: torch.device) -> Tensor:
    """The matrix (new, old) of an antialiased bicubic resize, for which ONNX has no operator."""
    targets = torch.arange(new, device=device) + 0.5
    scale = old / torch.ones_like(targets).sum()
    sources = torch.arange(old, device=device) + 0.5
    d = (sources - scale * targets[:, None]).abs() / scale.clamp(min=1)
    near = (1.5 * d - 2.5) * d * d + 1
    far = ((2.5 - 0.5 * d) * d - 4) * d + 2
    weights = torch.where(d < 1, near, torch.where(d < 2, far, 0.0))
    return weights / weights.sum(1, keepdim=True)


def is_traceable(model: Any) -> bool:
    """Whether :class:`TransformerBlocks` has a form of this network that traces at any size."""
    from timm.models import VisionTransformer

    is_standard = type(model) is VisionTransformer
    return is_standard and model.dynamic_img_size and model.pos_embed is not None


class TransformerBlocks(nn.Module):
    """Gives some blocks' patch tokens, each through the network's final norm."""

    def __init__(self, model: Any, indices: list[int]) -> None:
        super().__init__()
        model.prune_intermediate_layers(indices, prune_norm=False, prune_head=True)
        self.model = model
        self.indices = indices
        self._fused_layers = [m for m in model.modules() if getattr(m, "fused_attn", False)]
        self._traceable = is_traceable(model)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Map images (N, 3, H, W) to maps (N, C, H / patch, W / patch)."""
        model = self.model
        self._choose_attention(x)
        if not self._traceable:
            return model.forward_intermediates(x, self.indices, norm=True, intermediates_only=True)
        # The same as timm computes, in operations that export with a free height and width.
        patches = model.patch_embed(x)
        n, height, width, channels = patches.shape
        tokens = model.norm_pre(self._with_positions(patches))
        maps = []
        for index, block in enumerate(model.blocks):
            tokens = block(tokens)
            if index in self.indices:
                normed = model.norm(tokens[:, model.num_prefix_tokens :])
                maps.append(normed.reshape(n, height, width, channels).permute(0, 3, 1, 2))
        return maps

    def _choose_attention(self, x: Tensor) -> None:
        """In bfloat16 on a CPU, two plain products take half the time of PyTorch's fused kernel."""
        in_bf16_on_cpu = x.device.type == "cpu" and torch.is_autocast_enabled("cpu")
        plain = in_bf16_on_cpu and x.shape[2] * x.shape[3] <= _MOST_PIXELS_UNFUSED
        for layer in self._fused_layers:
            layer.fused_attn = not plain

    def _with_positions(self, patches: Tensor) -> Tensor:
        """Tokens (N, T, C) from patches (N, H, W, C): class and register tokens come first."""
        model = self.model
        n, height, width, channels = patches.shape
        rows, columns = model.patch_embed.grid_size
        first = 0 if model.no_embed_class else model.num_prefix_tokens
        with torch.autocast(patches.device.type, enabled=False):
            grid = model.pos_embed[0, first:].float().reshape(rows, columns * channels)
            grid = bicubic_weights(rows, height, grid.device) @ grid
            grid = bicubic_weights(columns, width, grid.device) @ grid.view(-1, columns, channels)
        tokens = (patches + grid.to(model.pos_embed.dtype)).flatten(1, 2)
        if not model.num_prefix_tokens:
            return tokens
        prefix = torch.cat([t for t in (model.cls_token, model.reg_token) if t is not None], 1)
        if first:
            prefix = prefix + model.pos_embed[:, :first]
        return torch.cat([prefix.expand(n, -1, -1), tokens], 1)
