"""Catches parallel text whose sides have slipped against each other."""

import numpy as np

from hf_semisup.errors import InputError

_NEAR_SHIFTS = (1, -1, 2, -2, 3, -3)
_CORRELATION = 0.8  # of the log lengths of a sentence and its translation
_MOST_FOR_A_LINE = 3.0
_DOUBT = 0.1  # for each line, so that chance does not add up over text whose lengths say nothing
_EVIDENCE = 25.0  # in nats
_LEAST_SHARE = 0.01
_LINES_SEARCHED = 1_024


def _likeliest_shift(source: np.ndarray, target: np.ndarray) -> int:
    """The shift, other than 0, at which the last lines' lengths agree best."""
    source, target = source[-_LINES_SEARCHED:], target[-_LINES_SEARCHED:]
    size = 2 * len(source)
    products = np.fft.irfft(np.fft.rfft(source, size).conj() * np.fft.rfft(target, size), size)
    best = int(products[1:].argmax()) + 1
    return best if best < len(source) else best - size


def alignment_features(text: str) -> int:
    """Its length, negative for a question."""
    length = min(len(text), 32_000)  # two bytes hold it
    return -length if text.endswith(("?", "？", "؟")) else length


def refuse_shifted(features: np.ndarray, name: str) -> None:
    """`features` is [lines, 2]. Shifted lines fit their neighbours far better than their own translations."""
    lengths, is_question = np.abs(features), features < 0
    if len(lengths) < 20:
        return
    logs = np.log1p(lengths, dtype=np.float32)
    source, target = ((logs - logs.mean(0)) / logs.std(0).clip(min=1e-6)).T

    def fit(shift: int) -> np.ndarray:
        """Log odds, up to a constant, that each source belongs with the target `shift` lines on."""
        other = np.roll(target, -shift)
        by_length = (other**2 - (other - _CORRELATION * source) ** 2 / (1 - _CORRELATION**2)) / 2
        return by_length - np.float32(2) * (is_question[:, 0] != np.roll(is_question[:, 1], -shift))

    aligned, runs = fit(0), []
    for shift in {*_NEAR_SHIFTS, _likeliest_shift(source, target)}:
        totals = np.append(
            0, ((fit(shift) - aligned).clip(-_MOST_FOR_A_LINE, _MOST_FOR_A_LINE) - _DOUBT).cumsum(dtype=float)
        )
        gains = totals - np.minimum.accumulate(totals)
        end = int(gains.argmax())
        start = int(totals[: end + 1].argmin())
        if gains[end] > _EVIDENCE and end - start >= _LEAST_SHARE * len(lengths):
            runs.append((start + 1, shift))
    if runs:
        line, shift = min(runs)
        raise InputError(
            f"The two sides of {name} part at about line {line:,}: from there, each source fits the target "
            f"{abs(shift):,} {'below' if shift > 0 else 'above'} its own. Look there for a missing or extra line."
        )
