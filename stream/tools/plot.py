"""A batch as a picture: mels with pitch and phones, the layout of codes and padding, or waves."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwriter.common.extras import require_extra
from shardwriter.errors import UsageError, first_line
from stream.pipeline.delivery import Batch
from stream.pipeline.inspection import view_item
from stream.recipes.view import Mel, Role, Tokens, View
from stream.run.run import Run
from stream.tools.peek import describe_item

# matplotlib is an extra, so its classes aren't named here.
Axes = Any

_DRAWN_ITEMS = 6
_INCHES = 14, 2.0
_PADDING = "#d9d9d9"
# In the order of `Role`.
_ROLES = {
    "padding": _PADDING,
    "text": "#2a9d8f",
    "prompt": "#e9a23b",
    "separator or infer id": "#c1121f",
    "codes": "#3d6fb4",
}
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
    items = _spread(count, run.group_size)
    figure.set_size_inches(_INCHES[0], _INCHES[1] * len(items) + 0.6)
    figure.suptitle(f"{run.recipe.name}: epoch {batch['epoch']}, step {batch['step']}, {len(items)} of {count} items")
    drawn: set[int] = set()
    for item, axes in zip(items, figure.subplots(len(items), squeeze=False, sharex=True)[:, 0], strict=True):
        view = view_item(run, batch, item)
        if view.mel:
            _mel(axes, view.mel, view.frames or 0)
        elif view.tokens:
            _tokens(axes, view.tokens)
            drawn.update(np.unique(view.tokens.roles).tolist())
        elif "batch" in view.waves:
            _wave(axes, view.waves["batch"], view.row["wav"].size)
        else:
            _largest_array(axes, view, run.recipe.name)
        axes.set_title(", ".join([f"{item}: {view.row['ids'][:80]!r}", *describe_item(view)]), loc="left")
    axes.set_xlabel("frames")
    if view.tokens:
        from matplotlib.patches import Patch

        handles = [Patch(color=colour, label=role) for n, (role, colour) in enumerate(_ROLES.items()) if n in drawn]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _spread(count: int, size: int) -> list[int]:
    """From the first item to the last, which has the most padding, in whole groups of `size`."""
    firsts = np.unique(np.linspace(0, count // size - 1, max(_DRAWN_ITEMS // size, 1)).round().astype(int)) * size
    return [first + offset for first in firsts.tolist() for offset in range(size)]


def _mel(axes: Axes, mel: Mel, frames: int) -> None:
    _image(axes, mel.values, frames)
    axes.set_ylabel("bin" if mel.settings.band_scale == "linear" else "mel band")
    if mel.edges:
        axes.vlines(mel.edges, 0, len(mel.values), color="white", linewidth=0.5)
    for symbol, first, stop in zip(mel.phones, mel.edges, mel.edges[1:], strict=False):
        if stop > first:
            style = {"rotation": 90, "size": 6} if symbol.startswith("[") else {"size": 8}
            axes.text((first + stop) / 2, len(mel.values) - 2, symbol, color="white", ha="center", va="top", **style)
    if mel.stop_frame is not None:
        axes.axvline(mel.stop_frame, color="cyan", linewidth=1)
    if mel.pitch is not None:
        twin, pitch = axes.twinx(), mel.pitch[:frames]
        twin.plot(np.arange(frames) + 0.5, np.where(pitch == 0, np.nan, pitch), color="cyan", linewidth=1.2)
        twin.set_ylabel(f"pitch, {mel.pitch_unit}")
        twin.margins(y=0.4)


def _wave(axes: Axes, wave: NDArray[Any], width: int) -> None:
    starts = np.arange(0, len(wave), max(width // _WAVE_COLUMNS, 1))
    low, high = (extreme.reduceat(wave, starts) for extreme in (np.minimum, np.maximum))
    axes.fill_between(starts, low, high, color=_ROLES["codes"], linewidth=0.4)
    axes.axvspan(len(wave), width, color=_PADDING)
    axes.set(xlim=(0, width), ylabel="wav")


def _largest_array(axes: Axes, view: View, recipe_name: str) -> None:
    """For a recipe that doesn't say what its keys mean."""
    arrays = {key: value for key, value in view.row.items() if getattr(value, "ndim", 0) and value.size}
    if not arrays:
        raise UsageError(f"The batches of {recipe_name} hold no array to draw. Leave --plot out.")
    key = max(arrays, key=lambda key: arrays[key].size)
    values = arrays[key].reshape(-1, arrays[key].shape[-1])
    length = int(view.row.get(f"{key}_lengths", values.shape[1]))
    if len(values) > 1:
        _image(axes, values, length)
    else:
        axes.plot(values[0, :length], linewidth=0.8)
        axes.axvspan(length, values.shape[1], color=_PADDING)
    axes.set_ylabel(key)


def _image(axes: Axes, values: NDArray[Any], length: int) -> None:
    axes.imshow(values[:, :length], origin="lower", aspect="auto", cmap="magma", extent=(0, length, 0, len(values)))
    axes.set(xlim=(0, values.shape[1]), facecolor=_PADDING)


def _tokens(axes: Axes, tokens: Tokens) -> None:
    """A colour for each role, shaded by the id, so that equal codes show as such."""
    from matplotlib.colors import to_rgba_array

    ids, roles, axis = tokens
    colours = to_rgba_array(list(_ROLES.values()))[roles]
    colours[..., 3] = np.where(np.isin(roles, [Role.PADDING, Role.SPECIAL]), 1, 0.55 + 0.45 * (ids % 17) / 16)
    extent = 0, ids.shape[1], len(ids) - 0.5, -0.5
    axes.imshow(colours, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(yticks=range(0, len(ids), -(-len(ids) // 9)), ylabel=axis)
