"""The static export's operations against torchvision's and PyTorch's."""

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import batched_nms, roi_align

from d2kit.ops import plain


def random_boxes(*shape, side):
    corners = torch.rand(*shape, 2) * side * 1.2 - 0.1 * side
    return torch.cat([corners, corners + torch.rand(*shape, 2) * side / 2 + 0.5], -1)


@pytest.mark.parametrize("seed", range(5))
def test_nms_keeps_what_torchvision_keeps(seed):
    torch.manual_seed(seed)
    boxes, groups = random_boxes(2, 500, side=600), torch.randint(3, (2, 500))
    valid = torch.rand(2, 500) > 0.1
    kept = plain.nms(boxes, groups, valid, 0.4)
    for row in range(2):
        index = valid[row].nonzero()[:, 0]
        expected = index[batched_nms(boxes[row, index], -index.float(), groups[row, index], 0.4)]
        assert kept[row].nonzero()[:, 0].tolist() == expected.tolist()
    assert 100 < kept.sum() < valid.sum() - 100


@pytest.mark.parametrize("samples", [1, 2])
def test_roi_align_is_torchvisions(samples):
    x, boxes, owners = torch.randn(2, 5, 9, 13), random_boxes(50, side=12), torch.randint(2, (50,))
    expected = roi_align(x, torch.cat([owners[:, None], boxes], 1), 4, 1, samples, aligned=True)
    actual = plain.roi_align(*plain.as_cells(x, owners), boxes, 4, samples)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_sampling_is_grid_samples():
    x, xs, ys = torch.randn(1, 5, 9, 13), *(torch.rand(2, 1, 6) * 2.6 - 1.3)
    grid = torch.stack(torch.meshgrid(xs[0], ys[0], indexing="xy"), 2)[None]
    expected = F.grid_sample(x, grid, align_corners=False).permute(0, 2, 3, 1)
    at = (xs + 1) * 6.5 - 0.5, (ys + 1) * 4.5 - 0.5
    actual = plain.sample(*plain.as_cells(x, torch.tensor([0])), *at, repeat_border=False)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
