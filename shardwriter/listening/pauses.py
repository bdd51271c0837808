"""Where to cut a recording, given where it has speech. All times are whole milliseconds."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from shardwriter.listening.detector import FRAME_MILLISECONDS, Activity

Span = tuple[int, int]

# Silero's own: speech must reach the first probability, and lasts while it stays above the second.
_SURE, _LIKELY = 0.5, 0.35
_MARGIN = 200
# A longer pause than this is worth a cut, since the speaker may change there. A shorter one is cut only if need be.
_CLEAR_PAUSE = 500
_LONGEST_PAUSE = 2000
# Costs are in milliseconds of pause. Any pause is a better place than speech, and a cut there is better than a loss.
_COST_WITHIN_SPEECH, _COST_OF_LOST_MILLISECOND = 4000, 30
# A shorter span is often a fragment of a sentence, which a recogniser gets wrong. So it takes a longer pause.
_AMPLE, _COST_OF_LACKING_MILLISECOND = 6000, 0.1
_FRAMES_BETWEEN_DIPS = 16


class Cuts(NamedTuple):
    """`spans` are to be samples. `too_short` is the speech that none could hold.

    `within_speech` counts the cuts that are at no pause. `loud` is how much of the rest is within 6 dB of the speech.
    """

    milliseconds: int
    spans: list[Span]
    too_short: list[Span]
    within_speech: int
    loud: int


def choose_cuts(activity: Activity, least: int, most: int) -> Cuts:
    """The cheapest way to group stretches of speech into spans of those lengths, by dynamic programming."""
    stretches = np.fromiter(chain.from_iterable(_stretches(activity, (most - least) // 2)), np.int64).reshape(-1, 2)
    starts, ends = np.minimum(stretches.T * FRAME_MILLISECONDS, activity.milliseconds)
    if not (count := len(starts)):
        return Cuts(activity.milliseconds, [], [], 0, 0)
    pauses = starts[1:] - ends[:-1]
    lows = starts - np.minimum(np.append(starts[0], pauses // 2), _MARGIN)
    highs = ends + np.minimum(np.append(pauses // 2, activity.milliseconds - ends[-1]), _MARGIN)
    # Within speech, a quieter frame is cheaper.
    loudness = activity.power[stretches[1:, 0]].argsort(kind="stable").argsort() / count
    cut_costs = np.append(0, np.where(pauses > 0, _CLEAR_PAUSE - pauses, _COST_WITHIN_SPEECH * (1 + loudness)))
    after_long_pause = np.append(False, pauses > max(_LONGEST_PAUSE, least // 2))
    # A span that ends with each stretch may begin with those from `earliest` up to `latest`, which is left out.
    # Its length is strictly within the limits, so that it still is once rounded to audio samples.
    earliest = np.maximum(
        lows.searchsorted(highs - most, "right"), np.maximum.accumulate(np.arange(count) * after_long_pause)
    )
    latest = np.minimum(lows.searchsorted(highs - least, "left"), np.arange(1, count + 1))

    # The cost of all before each stretch and of a cut there, and where the best span that ends with it begins.
    costs, firsts = np.append(cut_costs, 0.0), np.full(count, -1)
    for last in range(count):
        best = costs[last] + _COST_OF_LOST_MILLISECOND * (ends[last] - starts[last])
        if earliest[last] < latest[last]:
            options = slice(earliest[last], latest[last])
            lacking = np.maximum(min(_AMPLE, most) - (highs[last] - lows[options]), 0)
            totals = costs[options] + _COST_OF_LACKING_MILLISECOND * lacking
            if totals.min() <= best:
                best, firsts[last] = totals.min(), earliest[last] + totals.argmin()
        costs[last + 1] += best

    spans, too_short, within_speech, last = list[Span](), list[Span](), 0, count - 1
    while last >= 0:
        if (first := firsts[last]) < 0:
            goes_on = too_short and too_short[-1][0] == starts[last + 1] and pauses[last] < _CLEAR_PAUSE
            too_short.append((int(starts[last]), too_short.pop()[1] if goes_on else int(ends[last])))
            first = last
        else:
            spans.append((int(lows[first]), int(highs[last])))
        within_speech += bool(first and not pauses[first - 1])
        last = first - 1
    return Cuts(
        activity.milliseconds, spans[::-1], too_short[::-1], within_speech, _loud_rest(activity, spans + too_short)
    )


def _loud_rest(activity: Activity, spans: list[Span]) -> int:
    is_loud = activity.power > np.median(activity.power[activity.speech >= _SURE]) / 4
    for start, end in spans:
        is_loud[start // FRAME_MILLISECONDS : -(-end // FRAME_MILLISECONDS)] = False
    return int(is_loud.sum()) * FRAME_MILLISECONDS


def _stretches(activity: Activity, longest: int) -> Iterator[Span]:
    """Of speech, in frames. A long one is divided at its quietest frames, in case it has to be cut."""
    edges = np.flatnonzero(np.diff(activity.speech >= _LIKELY, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        if activity.speech[start:end].max() < _SURE:
            continue
        is_long, step = (end - start) * FRAME_MILLISECONDS > longest, _FRAMES_BETWEEN_DIPS
        windows = range(start + step // 2, end - step, step) if is_long else ()
        yield from pairwise([start, *(at + activity.power[at : at + step].argmin() for at in windows), end])
