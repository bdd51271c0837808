"""A batch as a picture: mels with pitch and phones, the layout of codes and padding, or waves."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from shardwriter.common.extras import require_extra
from shardwriter.errors import UsageError, first_line
from stream.pipeline.delivery import Batch
from stream.recipes.mels import MelRecipe
from stream.run.run import Run
from stream.tools.peek import describe_length

# matplotlib is an extra, so its classes aren't named here.
Axes = Any
Row = dict[str, Any]

_DRAWN_ITEMS = 6
_INCHES = 14, 2.0
_PADDING = "#d9d9d9"
_ROLES = {
    "padding": _PADDING,
    "text": "#2a9d8f",
    "prompt": "#e9a23b",
    "separator or infer id": "#c1121f",
    "codes": "#3d6fb4",
}
_PAD, _TEXT, _PROMPT, _SPECIAL, _CODES = range(len(_ROLES))
_WAVE_COLUMNS = 2000


def plot_batch(run: Run, batch: Batch, path: Path) -> None:
    """The ending of `path` chooses the format."""
    require_extra("plot", "--plot", "matplotlib")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Ids and phones are the user's text, in which $ is a dollar, and whose script the font may lack.
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(layout="constrained")
        draw_batch(figure, run, batch)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, dpi=110, format=path.suffix[1:] or "png")
        except (OSError, ValueError) as error:
            raise UsageError(f"Can't write the picture {path}: {first_line(error)}.") from error


def draw_batch(figure: Any, run: Run, batch: Batch) -> None:
    count = len(batch["ids"])
    items = _spread(count, pairs=run.recipe.name == "preference_pairs")
    figure.set_size_inches(_INCHES[0], _INCHES[1] * len(items) + 0.6)
    figure.suptitle(f"{run.recipe.name}: epoch {batch['epoch']}, step {batch['step']}, {len(items)} of {count} items")
    draw, panels = _drawing(run, batch), figure.subplots(len(items), squeeze=False, sharex=True)[:, 0]
    for item, axes in zip(items, panels, strict=True):
        row = {
            key: value[item].cpu().numpy() if isinstance(value, torch.Tensor) else value[item]
            for key, value in batch.items()
            if (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == count
        }
        draw(axes, row | {"text_offset": batch.get("text_offset")}, run)
        speed = f", speed {row['speed']:.3f}" if row.get("speed", 1) != 1 else ""
        axes.set_title(f"{item}: {row['ids'][:80]!r}{describe_length(batch, item)}{speed}", loc="left")
    panels[-1].set_xlabel("frames")
    if draw in (_prompted_codes, _delayed_codes):
        from matplotlib.patches import Patch

        handles = [Patch(color=colour, label=role) for role, colour in _ROLES.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _spread(count: int, pairs: bool) -> list[int]:
    """From the first item to the last, which has the most padding."""
    size = 1 + pairs
    firsts = np.unique(np.linspace(0, count // size - 1, _DRAWN_ITEMS // size).round().astype(int)) * size
    return [first + offset for first in firsts.tolist() for offset in range(size)]


def _drawing(run: Run, batch: Batch) -> Callable[[Axes, Row, Run], None]:
    if isinstance(run.recipe, MelRecipe):
        return _mel
    if {"y", "y_lens", "y_sep_token_position"} <= batch.keys():
        return _prompted_codes
    if {"x", "y_lens", "text_lengths", "text_offset"} <= batch.keys():
        return _delayed_codes
    return _wave if {"wav", "wav_lengths"} <= batch.keys() else _largest_array


def _mel(axes: Axes, row: Row, run: Run) -> None:
    frames = int(row["mel_lengths"])
    _image(axes, row["mel"], frames)
    axes.set_ylabel("mel band")
    edges = np.cumsum([0, *row["phone_durations"][: row["phone_lengths"]]]) if "phone_durations" in row else None
    if edges is not None:
        axes.vlines(edges, 0, len(row["mel"]), color="white", linewidth=0.5)
        for symbol, first, stop in zip(row["phone_symbols"], edges, edges[1:], strict=False):
            if stop > first:
                style = {"rotation": 90, "size": 6} if symbol.startswith("[") else {"size": 8}
                axes.text(
                    (first + stop) / 2, len(row["mel"]) - 2, symbol, color="white", ha="center", va="top", **style
                )
    if "gate" in row:
        axes.axvline(row["gate"].argmax(), color="cyan", linewidth=1)
    if "pitch" in row:
        by_phone = edges is not None and getattr(run.recipe, "measure_per", None) == "phone"
        pitch = np.repeat(row["pitch"], row["phone_durations"]) if by_phone else row["pitch"].ravel()[:frames]
        twin = axes.twinx()
        twin.plot(np.arange(frames) + 0.5, np.where(pitch == 0, np.nan, pitch), color="cyan", linewidth=1.2)
        twin.set_ylabel("pitch, normalised" if edges is None else "pitch, Hz")
        twin.margins(y=0.4)


def _prompted_codes(axes: Axes, row: Row, run: Run) -> None:
    assert run.context.codec is not None
    roles = np.where(row["y"] < run.context.codec.codebook_size, _CODES, _SPECIAL)
    prompt = roles[:, : row["y_sep_token_position"]]
    prompt[prompt == _CODES] = _PROMPT
    roles[:, row["y_lens"] :] = _PAD
    _layout(axes, roles, row["y"])
    axes.set_ylabel("codebook")


def _delayed_codes(axes: Axes, row: Row, run: Run) -> None:
    x, offset = row["x"], row["text_offset"]
    # An input row has pad ids before the audio, or else after it.
    pads = np.where(offset > 0, x[:, 0], x[:, -1])[:, None]
    roles = np.where(x == pads, _PAD, _CODES)
    roles[1:, offset] = _SPECIAL
    roles[0] = np.where(np.arange(x.shape[1]) < row["text_lengths"], _TEXT, _PAD)
    _layout(axes, roles, x)
    axes.set_ylabel("row of x")


def _wave(axes: Axes, row: Row, run: Run) -> None:
    wave, length = row["wav"].ravel(), int(row["wav_lengths"])
    starts = np.arange(0, length, max(len(wave) // _WAVE_COLUMNS, 1))
    low, high = (extreme.reduceat(wave[:length], starts) for extreme in (np.minimum, np.maximum))
    axes.fill_between(starts, low, high, color=_ROLES["codes"], linewidth=0.4)
    axes.axvspan(length, len(wave), color=_PADDING)
    axes.set(xlim=(0, len(wave)), ylabel="wav")


def _largest_array(axes: Axes, row: Row, run: Run) -> None:
    """For a recipe of the user's own."""
    arrays = {key: value for key, value in row.items() if getattr(value, "ndim", 0) and value.size}
    if not arrays:
        raise UsageError(f"The batches of {run.recipe.name} hold no array to draw. Leave --plot out.")
    key = max(arrays, key=lambda key: arrays[key].size)
    values = arrays[key].reshape(-1, arrays[key].shape[-1])
    length = int(row.get(f"{key}_lengths", values.shape[1]))
    if len(values) > 1:
        _image(axes, values, length)
    else:
        axes.plot(values[0, :length], linewidth=0.8)
        axes.axvspan(length, values.shape[1], color=_PADDING)
    axes.set_ylabel(key)


def _image(axes: Axes, values: NDArray[Any], length: int) -> None:
    axes.imshow(values[:, :length], origin="lower", aspect="auto", cmap="magma", extent=(0, length, 0, len(values)))
    axes.set(xlim=(0, values.shape[1]), facecolor=_PADDING)


def _layout(axes: Axes, roles: NDArray[Any], ids: NDArray[Any]) -> None:
    """A colour for each role, shaded by the id, so that equal codes show as such."""
    from matplotlib.colors import to_rgba_array

    colours = to_rgba_array(list(_ROLES.values()))[roles]
    colours[..., 3] = np.where((roles == _PAD) | (roles == _SPECIAL), 1, 0.55 + 0.45 * (ids % 17) / 16)
    extent = 0, ids.shape[1], len(ids) - 0.5, -0.5
    axes.imshow(colours, aspect="auto", interpolation="nearest", extent=extent)
    axes.set_yticks(range(0, len(ids), -(-len(ids) // 9)))
