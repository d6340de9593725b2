"""Stores weights in fewer bits. The `gguf` package writes Q8_0, but not Q4_K, which runs about twice as fast."""

from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def quantise(rows: Floats, kind: gguf.GGMLQuantizationType) -> NDArray[Any]:
    """Return `rows` in the given format."""
    if kind == gguf.GGMLQuantizationType.Q4_K:
        return _q4_k(rows.reshape(-1, 8, 32)).reshape(len(rows), -1)
    return gguf.quantize(rows, kind)


def _q4_k(blocks: Floats) -> NDArray[np.uint8]:
    """Encode blocks of 8 groups of 32 weights. A weight is `step * level - offset`, with a level from 0 to 15.

    Each group has a step and an offset of its own, stored in 6 bits as multiples of two units that the block shares.
    """
    offsets = -np.minimum(blocks.min(-1), 0)
    steps = (blocks.max(-1) + offsets) / 15
    # A least-squares line through the chosen levels fits a group better than the line between its extremes does.
    levels = _levels(blocks, steps, offsets)
    mean_level, mean_weight = levels.mean(-1), blocks.mean(-1)
    levels -= mean_level[..., None]
    steps = _divide(np.einsum("bgw,bgw->bg", levels, blocks), np.einsum("bgw,bgw->bg", levels, levels), steps)
    offsets = np.maximum(steps * mean_level - mean_weight, 0)

    step_unit, step_counts = _six_bits(steps)
    offset_unit, offset_counts = _six_bits(offsets)
    final = _levels(blocks, step_counts.astype(np.float32) * step_unit, offset_counts.astype(np.float32) * offset_unit)
    pairs = final.astype(np.uint8).reshape(-1, 4, 2, 32)
    fields = [
        step_unit.view(np.uint8),
        offset_unit.view(np.uint8),
        step_counts[:, :4] | (step_counts[:, 4:] >> 4 << 6),
        offset_counts[:, :4] | (offset_counts[:, 4:] >> 4 << 6),
        (step_counts[:, 4:] & 15) | (offset_counts[:, 4:] << 4),
        (pairs[:, :, 0] | (pairs[:, :, 1] << 4)).reshape(-1, 128),
    ]
    return np.concatenate(fields, axis=1, dtype=np.uint8)


def _levels(blocks: Floats, steps: Floats, offsets: Floats) -> Floats:
    levels: Floats = (blocks + offsets[..., None]) * _divide(np.ones_like(steps), steps)[..., None]
    return np.rint(levels, out=levels).clip(0, 15, out=levels)


def _six_bits(values: Floats) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
    """Express each row of `values` as one unit, and a multiple of it from 0 to 63 for each value."""
    unit = (values.max(-1, keepdims=True) / 63).astype(np.float16)
    return unit, np.rint(_divide(values, unit.astype(np.float32))).clip(0, 63).astype(np.uint8)


def _divide(above: Floats, below: Floats, otherwise: Floats | None = None) -> Floats:
    """Divide, giving `otherwise` or zero where the divisor is zero."""
    result = np.zeros_like(above) if otherwise is None else otherwise.copy()
    np.divide(above, below, out=result, where=below != 0)
    return result
