"""The Triton kernels. Importing this needs Triton: ask ``dispatch.has_kernels`` first."""

# Triton reads annotations, and admits none but constexpr.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl


@triton.jit
def probe(flag):
    """Sets ``flag`` to 1, to show that a kernel can be built and run."""
    tl.store(flag, 1)


@triton.jit
def _load_box(pointer, mask):
    return (
        tl.load(pointer, mask, 0.0),
        tl.load(pointer + 1, mask, 0.0),
        tl.load(pointer + 2, mask, 0.0),
        tl.load(pointer + 3, mask, 0.0),
    )


@triton.jit
def _overlap_and_union(x0, y0, x1, y1, pointer):
    """Of many boxes with the one at ``pointer``."""
    u0, v0 = tl.load(pointer), tl.load(pointer + 1)
    u1, v1 = tl.load(pointer + 2), tl.load(pointer + 3)
    width = tl.maximum(tl.minimum(x1, u1) - tl.maximum(x0, u0), 0.0)
    height = tl.maximum(tl.minimum(y1, v1) - tl.maximum(y0, v0), 0.0)
    overlap = width * height
    return overlap, (u1 - u0) * (v1 - v0) + (x1 - x0) * (y1 - y0) - overlap


@triton.jit
def nms(boxes, groups, valid, keep, count, threshold, limit, BLOCK: tl.constexpr):
    """One program holds a row of sorted boxes, and hops from each kept box to the next."""
    row = tl.program_id(0) * count
    index = tl.arange(0, BLOCK)
    inside = index < count
    x0, y0, x1, y1 = _load_box(boxes + 4 * (row + index), inside)
    group = tl.load(groups + row + index, inside, 0).to(tl.int32)
    waiting = tl.where(tl.load(valid + row + index, inside, 0) != 0, index, BLOCK)
    current = tl.min(waiting, 0)
    kept = 0
    while (current < BLOCK) & (kept < limit):
        tl.store(keep + row + current, 1)
        overlap, union = _overlap_and_union(x0, y0, x1, y1, boxes + 4 * (row + current))
        same = group == tl.load(groups + row + current).to(tl.int32)
        waiting = tl.where(
            (same & (overlap > threshold * union)) | (index == current), BLOCK, waiting
        )
        current = tl.min(waiting, 0)
        kept += 1


@triton.jit(do_not_specialize=["count", "slots", "image_stride"])
def match(
    boxes, gt_boxes, gt_counts, gt_best, ious, matches, closest, count, slots, image_stride,
    SECOND_PASS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """First pass: each box's best object, and each object's best IoU. Second: who attains that."""
    image = tl.program_id(1)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    x0, y0, x1, y1 = _load_box(boxes + image * image_stride + 4 * index, inside)
    best = tl.zeros([BLOCK], tl.float32)
    best_slot = tl.zeros([BLOCK], tl.int32)
    attains = tl.zeros([BLOCK], tl.int32)
    for slot in range(tl.load(gt_counts + image).to(tl.int32)):
        overlap, union = _overlap_and_union(x0, y0, x1, y1, gt_boxes + 4 * (image * slots + slot))
        iou = tl.where(overlap > 0, tl.div_rn(overlap, tl.maximum(union, 1e-30)), 0.0)
        if SECOND_PASS:
            attains |= (iou == tl.load(gt_best + image * slots + slot)).to(tl.int32)
        else:
            tl.atomic_max(gt_best + image * slots + slot, tl.max(iou, 0), sem="relaxed")
            best_slot = tl.where(iou > best, slot, best_slot)
            best = tl.maximum(iou, best)
    if SECOND_PASS:
        tl.store(closest + image * count + index, attains.to(tl.int8), inside)
    else:
        tl.store(ious + image * count + index, best, inside)
        tl.store(matches + image * count + index, best_slot.to(tl.int64), inside)


@triton.jit
def _axis_weights(bins, pixels, start, step, samples, length):
    """The weight of each pixel in each bin, along one axis."""
    weights = tl.zeros([bins.shape[0], pixels.shape[0]], tl.float32)
    for sample in range(samples):
        at = start + (bins + (sample + 0.5) / samples) * step
        share = tl.where((at >= -1.0) & (at <= length), 1.0 / samples, 0.0)
        at = tl.minimum(tl.maximum(at, 0.0), length - 1.0)
        weights += share[:, None] * tl.maximum(1.0 - tl.abs(at[:, None] - pixels[None, :]), 0.0)
    return weights


@triton.jit
def _reach(start, step, samples, length, first_bin, last_bin):
    """The first pixel that these bins draw on, and how many they do."""
    margin = 0.5 / tl.maximum(samples, 1)
    low = tl.floor(start + (first_bin + margin) * step)
    high = tl.ceil(start + (last_bin + 1 - margin) * step)
    low = tl.minimum(tl.maximum(low, 0.0), length - 1.0).to(tl.int32)
    high = tl.minimum(tl.maximum(high, 0.0), length - 1.0).to(tl.int32)
    return low, tl.where(samples > 0, high - low + 1, 0)


@triton.jit
def roi_align(
    flat, pooled, boxes, maps,
    CHANNELS: tl.constexpr, SIZE: tl.constexpr, BACKWARD: tl.constexpr, PRECISION: tl.constexpr,
    BINS: tl.constexpr, PIXELS: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """ROIAlign as a product of (bins, pixels) weights and (pixels, channels) features.

    Backward, ``pooled`` is the gradient and ``flat`` gathers it: one atomic a pixel, not four a
    sample.
    """
    roi = tl.program_id(0).to(tl.int64)
    first = tl.program_id(1) * BINS
    bins = first + tl.arange(0, BINS)
    channels = tl.program_id(2) * BLOCK_C + tl.arange(0, BLOCK_C)
    base, height = tl.load(maps + 3 * roi), tl.load(maps + 3 * roi + 1).to(tl.int32)
    width = tl.load(maps + 3 * roi + 2).to(tl.int32)
    x, y = tl.load(boxes + 4 * roi), tl.load(boxes + 4 * roi + 1)
    step_x = tl.div_rn(tl.load(boxes + 4 * roi + 2) - x, SIZE * 1.0)
    step_y = tl.div_rn(tl.load(boxes + 4 * roi + 3) - y, SIZE * 1.0)
    samples_x, samples_y = tl.ceil(step_x).to(tl.int32), tl.ceil(step_y).to(tl.int32)
    last = tl.minimum(first + BINS, SIZE * SIZE) - 1
    left, columns = _reach(x, step_x, samples_x, width, 0, SIZE - 1)
    top, rows = _reach(y, step_y, samples_y, height, first // SIZE, last // SIZE)

    pooled += (roi * SIZE * SIZE + bins[:, None]) * CHANNELS + channels[None, :]
    used = (bins[:, None] < SIZE * SIZE) & (channels[None, :] < CHANNELS)
    total = tl.load(pooled, used, 0.0) if BACKWARD else tl.zeros([BINS, BLOCK_C], tl.float32)
    for start in range(0, rows * columns, PIXELS):
        pixels = start + tl.arange(0, PIXELS)
        row, column = top + pixels // columns, left + pixels % columns
        weights = _axis_weights(bins // SIZE, row, y, step_y, samples_y, height)
        weights *= _axis_weights(bins % SIZE, column, x, step_x, samples_x, width)
        weights = weights.to(pooled.dtype.element_ty)
        features = flat + (base + row * width + column)[:, None] * CHANNELS + channels[None, :]
        real = (pixels[:, None] < rows * columns) & (channels[None, :] < CHANNELS)
        if BACKWARD:
            spread = tl.dot(tl.trans(weights), total, input_precision=PRECISION)
            tl.atomic_add(features, spread, real, sem="relaxed")
        else:
            total = tl.dot(weights, tl.load(features, real, 0.0), total, input_precision=PRECISION)
    if not BACKWARD:
        tl.store(pooled, total.to(pooled.dtype.element_ty), used)
