"""A position as plain JSON values, with enough about the run to refuse another one."""

import base64
import re
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Annotated, Any

import msgspec
import numpy as np

from shardwriter.errors import UsageError
from shardwriter.format.members import ALIGNMENT, PHONEMES
from stream.catalog.selection import Selection
from stream.catalog.table import digest
from stream.plan.position import Attempt, Position
from stream.recipes.transforms.recipe import TransformingRecipe
from stream.run.run import Run

VERSION = 2
_MOST_PACKED_BYTES = 1 << 20
# Among a recipe's arguments, this ends the key of another dataset's content. No field can be named so.
_CONTENT = " content"

Count = Annotated[int, msgspec.Meta(ge=0)]


class Identity(msgspec.Struct, frozen=True):
    """What decides an epoch's samples and their meaning. `shards` counts each source's, to tell growth."""

    seed: int
    shuffle: bool
    recipe: dict[str, str]
    samples: int
    shards: list[Count]
    data: str
    filters: str
    mix: str
    vocab_size: Count
    vocab: str


class _State(msgspec.Struct):
    """torch.distributed.checkpoint loads only the keys that a fresh loader's state has, and drops others unseen.

    So the parts whose keys vary, the attempts and the recipe's arguments, are packed into the one string `attempts`.
    In version 1, that holds the attempts alone, packed or not.
    """

    version: int
    epoch: Count
    step: Count
    round_start: Count
    attempts: tuple[Attempt, ...] | str
    run: Identity


def identify(run: Run) -> Identity:
    shards = [
        int(np.searchsorted(np.cumsum([shard.samples for shard in table.manifest.shards]), limit)) + 1
        for table, limit in zip(run.tables, run.limits, strict=True)
    ]
    symbols = _symbols(run)
    return Identity(
        seed=run.options.seed,
        shuffle=run.options.shuffle,
        recipe=_recipe_arguments(run.recipe) | {name + _CONTENT: _content(one) for name, one in run.others.items()},
        samples=sum(run.limits),
        shards=shards,
        data=_data_digest(run, shards),
        filters=digest([selection.fingerprint for selection in run.selections]),
        mix=digest(run.quotas),
        vocab_size=len(symbols),
        vocab=digest(symbols),
    )


def save_state(identity: Identity, position: Position) -> dict[str, Any]:
    packed = base64.b64encode(zlib.compress(msgspec.json.encode([position.attempts, identity.recipe]))).decode()
    state = _State(VERSION, position.epoch, position.step, position.round_start, packed, identity)
    saved: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(state))
    return saved


def load_state(run: Run, given: Mapping[str, Any], allow_new_data: bool) -> tuple[Run, Position]:
    """The position, and the run under which its epoch goes on: `run` itself, or `run` before its data grew."""
    saved, position = parse_state(given)
    epoch_run, resumed = resume(run, saved, position, allow_new_data)
    warn_of_restart(position, resumed)
    return epoch_run, resumed


def resume(run: Run, saved: Identity, position: Position, allow_new_data: bool) -> tuple[Run, Position]:
    """`load_state` for a parsed state, without its warning."""
    if (predecessor := run.recipe.predecessor) and saved.recipe == _recipe_arguments(predecessor):
        run = run.with_recipe(predecessor)
    now = identify(run)
    faults = _setting_differences(saved, now)
    symbols = _symbols(run)
    if saved.vocab != (digest(symbols[: saved.vocab_size]) if allow_new_data else now.vocab):
        faults.append(
            f"the vocabulary ({saved.vocab_size} symbols then, {now.vocab_size} now; pin the old one with vocab=)"
        )
    changes, others = _data_differences(saved, now), _changed_others(saved, now)
    if faults or ((changes or others) and not allow_new_data):
        way_out = "Build the loader as it was" + (", or pass allow_new_data=True." if changes or others else ".")
        listed = "; ".join([*changes, *others.values(), *faults])
        raise UsageError(f"This state is from another run. What differs: {listed}. {way_out}")
    if not all(getattr(run.recipe.other_datasets[name], "keeps_timing", False) for name in others):
        return run, Position(position.epoch)  # The items' lengths may follow that dataset, and so the batches.
    if not changes and position.round_start > sum(run.quotas):
        raise UsageError("This state is damaged: its place lies past the epoch's end. Resume from an earlier one.")
    if not changes or not position.step:
        return run, position
    if len(saved.shards) == len(run.tables) and _data_digest(run, saved.shards) == saved.data:
        counts = zip(run.tables, saved.shards, strict=True)
        earlier = run.before_growth([sum(shard.samples for shard in table.manifest.shards[:n]) for table, n in counts])
        if not _data_differences(saved, identify(earlier)):
            return earlier, position
    return run, Position(position.epoch)


def warn_of_restart(saved: Position, resumed: Position) -> None:
    if resumed != saved:
        warnings.warn(f"The data changed by more than an append, so epoch {saved.epoch} starts again.", stacklevel=1)


def differences(one: Identity, other: Identity) -> list[str]:
    """In words, where "then" is `one` and "now" is `other`."""
    vocabulary = ["the vocabulary"] if one.vocab != other.vocab else []
    others = _changed_others(one, other).values()
    return [*_data_differences(one, other), *others, *_setting_differences(one, other), *vocabulary]


def parse_state(given: Mapping[str, Any]) -> tuple[Identity, Position]:
    version = given.get("version") if isinstance(given, Mapping) else None
    if isinstance(version, int) and version > VERSION:
        raise UsageError(
            f"This state has version {version}, and this release reads up to {VERSION}. Upgrade speechshards."
        )
    try:
        state = msgspec.convert(given, _State)
        attempts, recipe = _unpack(state)
        position = Position(state.epoch, state.step, state.round_start, attempts)
        if state.version < 1 or not position.is_possible():
            raise ValueError("it holds an impossible number")
    except (msgspec.MsgspecError, ValueError, zlib.error) as error:
        raise UsageError(f"This is not a loader's state: {error}. Pass what state_dict() returned.") from None
    return msgspec.structs.replace(state.run, recipe=recipe), position


def _unpack(state: _State) -> tuple[tuple[Attempt, ...], dict[str, str]]:
    if not isinstance(state.attempts, str):
        return state.attempts, state.run.recipe
    plain = zlib.decompressobj().decompress(base64.b64decode(state.attempts), _MOST_PACKED_BYTES)
    if state.version == 1:
        return msgspec.json.decode(plain, type=tuple[Attempt, ...]), state.run.recipe
    return msgspec.json.decode(plain, type=tuple[tuple[Attempt, ...], dict[str, str]])


def _setting_differences(saved: Identity, now: Identity) -> list[str]:
    pairs = {"seed": (saved.seed, now.seed), "shuffle": (saved.shuffle, now.shuffle)}
    faults = [f"{name} ({then} then, {value} now)" for name, (then, value) in pairs.items() if then != value]
    before, after = _arguments_alone(saved), _arguments_alone(now)
    for name in sorted(before.keys() | after.keys()) if before.get("name") == after["name"] else ["name"]:
        then, value = (arguments.get(name, "the default") for arguments in (before, after))
        if then != value:
            faults.append(f"the recipe's {name} ({then} then, {value} now)")
    return faults


def _data_differences(saved: Identity, now: Identity) -> list[str]:
    if saved.data != now.data:
        return [f"the dataset ({saved.samples:,} samples then, {now.samples:,} now)"]
    if saved.filters != now.filters:
        return ["the filters (split, where, exclude_ids or exclude_speakers)"]
    same_recipe = _arguments_alone(saved) == _arguments_alone(now)
    return ["the mix (weights or epoch size)"] if saved.mix != now.mix and same_recipe else []


def _arguments_alone(identity: Identity) -> dict[str, str]:
    return {name: value for name, value in identity.recipe.items() if not name.endswith(_CONTENT)}


def _changed_others(saved: Identity, now: Identity) -> dict[str, str]:
    """The recipe's other datasets whose content differs, each by its name and in words."""
    changed = (key for key, value in now.recipe.items() if saved.recipe.get(key, value) != value)
    names = [key.removesuffix(_CONTENT) for key in changed if key.endswith(_CONTENT)]
    return {name: f"the dataset that {name.rstrip('/')} reads" for name in names}


def _data_digest(run: Run, shards: Sequence[int]) -> str:
    """An index holds every member's checksum, so this follows the content and not the URL."""
    kept = (table.manifest.shards[:count] for table, count in zip(run.tables, shards, strict=True))
    return digest([[shard.files["index"].sha256 for shard in own] for own in kept])


def _content(selection: Selection) -> str:
    return digest([shard.files["index"].sha256 for shard in selection.table.manifest.shards], selection.fingerprint)


def _symbols(run: Run) -> list[tuple[int, str]]:
    used = {PHONEMES, ALIGNMENT} & dict(run.recipe.columns).keys()
    return sorted((id, symbol) for symbol, id in run.context.vocabulary.ids.items()) if used else []


def _recipe_arguments(recipe: Any) -> dict[str, str]:
    """Only those that aren't at their default, so that a new argument doesn't outdate old states."""
    changed = (field.name for field in fields(recipe) if getattr(recipe, field.name) != field.default)
    arguments = {"name": recipe.name} | {name: _spell(getattr(recipe, name)) for name in changed}
    # Even as a subclass's default, since a subclass keeps its base's name.
    lists = recipe.transform_arguments if isinstance(recipe, TransformingRecipe) else ()
    return arguments | {name: _spell_fully(getattr(recipe, name)) for name in lists if getattr(recipe, name)}


def _spell_fully(value: Any) -> str:
    """`_spell`, down to each field of a transform. An array's own text leaves most of it out."""
    if is_dataclass(value):
        own = (f"{field.name}={_spell_fully(getattr(value, field.name))}" for field in fields(value) if field.repr)
        return f"{type(value).__name__}({', '.join(own)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell_fully, value))}]"
    return digest(repr(value.tolist())) if getattr(value, "ndim", 0) else _spell(value)


def _spell(value: Any) -> str:
    """The same for 60, 60.0 and numpy's 60, and in every process."""
    if isinstance(value, Real):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, set | frozenset):
        return str(sorted(map(_spell, value)))
    return re.sub(r" at 0x[0-9a-f]+>", ">", str(value))
