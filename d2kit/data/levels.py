"""From the values that a camera stores to 8-bit RGB: which bands, and which range of values."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..utils.errors import UserError

Range = tuple[float, float]

# The largest values of common bit depths, and of floats that run to 1.
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 32767, 65535)
# Values that mark missing data, and dead or saturated pixels.
_FILL_VALUES = (-32768, -9999, 0, 65535)
_SAMPLED_VALUES = 200_000
# An image whose values span less than this share of a range is flat under it.
_FLAT = 1 / 8

logger = logging.getLogger(__name__)


class Extent(NamedTuple):
    """The values of an image, without its outliers."""

    low: float
    high: float

    @classmethod
    def of(cls, samples: np.ndarray) -> "Extent":
        values = _some_values(samples)
        measured = values[~np.isin(values, _FILL_VALUES)]
        for candidates, outliers in ((measured, 1e-4), (values, 0)):
            if len(candidates):
                low, high = np.quantile(candidates, [outliers, 1 - outliers])
                if high > low:
                    return cls(float(low), float(high))
        level = float(values[0]) if len(values) else 0.0
        return cls(level, level)

    def natural_range(self) -> Range:
        """The whole scale of a bit depth that the values make use of; otherwise their own."""
        top = next((top for top in _FULL_SCALES if self.high <= top), None)
        if top is not None and self.low >= 0:
            fills_it = self.high >= 0.4 * top and self.high - self.low >= _FLAT * top
            if fills_it or self.high == self.low:
                return 0.0, float(top)
        return self.low, self.high if self.high > self.low else self.low + 1


def _some_values(samples: np.ndarray) -> np.ndarray:
    step = max(round((samples.size / _SAMPLED_VALUES) ** 0.5), 1)
    values = samples[::step, ::step].astype(np.float64).ravel()
    return values[np.abs(values) < 1e30]  # This leaves out NaN, and the ends of float32.


def shared_range(extents: Sequence[Extent]) -> Range | None:
    """One range for all of these images; None if many would be flat under it."""
    if not extents:
        return None
    lows, highs = np.array(extents).T
    low, high = Extent(float(lows.min()), float(highs.max())).natural_range()
    return (low, high) if np.quantile(highs - lows, 0.25) >= _FLAT * (high - low) else None


@dataclass
class Levels:
    """The rule of a run. 8-bit values are never changed."""

    range: Range | None = None  # what becomes 0 and 255; None takes each image's natural range
    bands: tuple[int, ...] = ()  # one for grey, or red, green and blue; by default the first
    fallback: bool = False  # whether an image that lies outside ``range`` takes its own
    _said: set[str] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def from_config(cls, cfg: Any) -> "Levels":
        settings = cfg.INPUT
        return cls(
            tuple(settings.PIXEL_RANGE) or None, tuple(settings.BANDS), settings.PIXEL_FALLBACK
        )

    def chosen_bands(self, count: int, name: object) -> list[int]:
        if not self.bands:
            if count > 3:
                self._say_once(
                    name, f"of its {count} bands, 0, 1 and 2 are read. INPUT.BANDS chooses others"
                )
            return list(range(min(count, 3)))
        if max(self.bands) >= count:
            raise UserError(
                f"{name}: has {count} bands, from 0, but INPUT.BANDS is {list(self.bands)}"
            )
        return list(self.bands)

    def range_for(self, samples: np.ndarray, name: object) -> Range | None:
        """The range of an image, given the chosen bands of all or some of it."""
        if samples.dtype == np.uint8:
            return None
        if self.range is None:
            return Extent.of(samples).natural_range()
        (low, high), values = self.range, _some_values(samples)
        inside = values[(values >= low) & (values <= high)]
        rule = f"the run's INPUT.PIXEL_RANGE, {low:g} to {high:g}"
        remedy = "Set INPUT.PIXEL_RANGE [] to scale each image by its own values"
        if len(inside) < 0.05 * len(values):
            if self.fallback:
                self._say_once(name, f"its values lie outside {rule}, so its own range is used")
                return Extent.of(samples).natural_range()
            self._say_once(name, f"its values lie outside {rule}. {remedy}")
        elif len(inside) and np.ptp(values) < (high - low) / 15:
            self._say_once(name, f"it is nearly blank under {rule}. {remedy}")
        return self.range

    def convert(self, samples: np.ndarray, name: object) -> np.ndarray:
        """(H, W, 3) uint8 from (H, W, bands) of any type."""
        bands = self.chosen_bands(samples.shape[2], name)
        if bands != list(range(samples.shape[2])):
            samples = samples[..., bands]
        return as_rgb(samples, self.range_for(samples, name))

    def _say_once(self, name: object, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(f"{name}, and any image like it: {message}.")


def as_rgb(samples: np.ndarray, value_range: Range | None) -> np.ndarray:
    """One band is grey, and two are red and green. NaN is black."""
    if value_range is not None:
        low, high = value_range
        scaled = np.empty(samples.shape, np.uint8)
        rows = max(2**20 // samples[0].size, 1)
        for top in range(0, len(samples), rows):
            part = samples[top : top + rows].astype(np.float64).clip(low, high)
            scaled[top : top + rows] = np.nan_to_num((part - low) * (255 / (high - low)) + 0.5)
        samples = scaled
    if samples.shape[2] == 2:
        return np.pad(samples, ((0, 0), (0, 0), (0, 1)))
    return samples.repeat(3, 2) if samples.shape[2] == 1 else np.ascontiguousarray(samples)
