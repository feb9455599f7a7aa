"""What `bench` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    """From the pairs that were taken in one order."""

    order: str  # AB, BA or ABBA
    pairs: int
    median_a: float
    median_b: float
    ratio: float  # A's time over B's, so above 1 where B is faster
    interval: tuple[float, float] | None  # None for too few pairs


@dataclass(frozen=True, slots=True, kw_only=True)
class Timing:
    names: tuple[str, str]
    unit: str | None  # None where a timer or a file decides it
    ratio: float  # this and the next two are from the balanced order, if there is one
    interval: tuple[float, float] | None
    faster: str | None  # None where the interval includes 1
    confidence: float
    estimates: tuple[Estimate, ...]
    warnings: tuple[str, ...]
    samples: Mapping[str, tuple[float | str, ...]]  # the columns a, b and order
    commands: tuple[str, str] | None = None
