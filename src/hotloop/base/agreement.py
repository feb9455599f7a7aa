"""How closely two arrays agree."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hotloop.base.arrays import Array, type_name
from hotloop.base.errors import HotloopError

_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Agreement:
    dtype: str
    shape: tuple[int, ...]
    identical: bool  # in their stored bits
    differing: int  # elements
    finite: bool  # all of both
    non_finite: tuple[int, int]  # in each
    non_finite_differing: int  # where one is NaN or infinite, and the other is not the same
    snr_db: float | None  # with the first as the signal; None where there is no noise, or no signal
    max_abs_difference: float  # this and the SNR are over the elements that are finite in both
    all_zero: bool

    def reaches(self, snr_db: float | None) -> bool:
        """Whether they are identical, or as close as this."""
        if self.identical or snr_db is None:
            return self.identical
        return not self.non_finite_differing and (
            not self.max_abs_difference or (self.snr_db is not None and self.snr_db >= snr_db)
        )


def compare(a: Array, b: Array) -> Agreement:
    if a.shape != b.shape or a.dtype != b.dtype:
        raise HotloopError(
            f"holds {type_name(b)} {list(b.shape)}, and the first {type_name(a)} {list(a.shape)}"
        )
    differing = odd_a = odd_b = odd_differing = 0
    signal = noise = most = 0.0
    first, second = a.reshape(-1), b.reshape(-1)
    for start in range(0, a.size, _CHUNK):
        p, q = (np.ascontiguousarray(flat[start : start + _CHUNK]) for flat in (first, second))
        bits_p, bits_q = (part.view(np.uint8).reshape(len(part), -1) for part in (p, q))
        differing += int((bits_p != bits_q).any(axis=1).sum())
        with np.errstate(all="ignore"):
            x, y = p.astype(np.float64), q.astype(np.float64)
            finite_x, finite_y = np.isfinite(x), np.isfinite(y)
            both = finite_x & finite_y
            odd_a, odd_b = odd_a + int((~finite_x).sum()), odd_b + int((~finite_y).sum())
            odd_differing += int((~both & (x != y) & ~(np.isnan(x) & np.isnan(y))).sum())
            error = np.abs(x[both] - y[both])
        signal, noise = math.hypot(signal, _norm(x[both])), math.hypot(noise, _norm(error))
        most = max(most, float(error.max(initial=0)))
    return Agreement(
        dtype=type_name(a),
        shape=a.shape,
        identical=not differing,
        differing=differing,
        finite=not (odd_a or odd_b),
        non_finite=(odd_a, odd_b),
        non_finite_differing=odd_differing,
        snr_db=20 * (math.log10(signal) - math.log10(noise)) if signal and 0 < noise < math.inf else None,
        max_abs_difference=min(most, float(np.finfo(np.float64).max)),
        all_zero=not (signal or noise or odd_a or odd_b),
    )


def _norm(values: Array) -> float:
    """Scaled first, so that squares neither overflow nor vanish."""
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest
