"""Why next to none of a source's samples can have a prompt, and which of the recipe's arguments is in the way."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, combinations
from typing import Any

import numpy as np

from stream.catalog.selection import Selection
from stream.catalog.table import Table
from stream.recipes.arguments import spelled
from stream.recipes.base import NO_ROW, Probe
from stream.recipes.prompting.recipe import UNLIMITED, PromptedCodes
from stream.recipes.unasked import way_to_more_clips


def explain_shortage(recipe: PromptedCodes, selection: Selection, probe: Probe) -> str | None:
    """None if enough of the probe's samples can have a prompt."""
    if not recipe.prompt_prob or (share := _prompt_share(recipe, selection, probe)) >= probe.least:
        return None
    lengths = np.percentile(selection.table.seconds(probe.rows), [5, 95])
    facts = f"Only {share:.1%} of its samples can have a prompt, or be one. Most last from "
    facts += "{:.1f} to {:.1f} s.".format(*lengths)
    any_length, any_room = recipe.any_length, recipe.any_room
    cutting = ", or add alignments so that prompts can be cut" * ("prefix_seconds" in any_length)
    near = _why_none_is_near(selection.table)
    fixes: list[tuple[Mapping[str, Any], str]] = [
        (any_length, f"Widen {_shown(recipe, any_length)}{cutting}."),
        ({"prompt_distance": None}, f"{_shown(recipe, ['prompt_distance'])} {near}. Pass prompt_distance=None."),
        (any_room, f"Prompt and target together must fit {_shown(recipe, any_room)} and the budget. Widen those."),
    ]
    # The fewest changes that would do.
    for chosen in chain.from_iterable(combinations(fixes, count) for count in (1, 2, 3)):
        changes = {name: value for own, _ in chosen for name, value in own.items()}
        roomy = probe._replace(longest=UNLIMITED) if "seconds" in changes else probe
        if _prompt_share(replace(recipe, **changes), selection, roomy) >= probe.least:
            return " ".join([facts, *(fix for _, fix in chosen)])
    table = selection.table
    if table.has("recording") and not (table.has("speaker") or table.has("neighbors")):
        return (
            "Its samples have no speakers. Give them some with `shardwriter update`. Or pass prompt_distance, to take "
            "each prompt from so many seconds around its target, whoever speaks there. Or set prompt_prob=0."
        )
    return (
        "Next to none of its samples have another utterance of their speaker, or a list of neighbours. "
        f"{way_to_more_clips(selection.table)}, or set prompt_prob=0."
    )


def _prompt_share(recipe: PromptedCodes, selection: Selection, probe: Probe) -> float:
    """Of the samples that can get a prompt, or of those that can be one if they are fewer."""
    table = selection.table
    draws = replace(recipe, prompt_prob=1).draw(selection, probe.rows, probe.random, probe.longest)
    share = float(np.mean(draws["prompt"] != NO_ROW))
    if table.has("neighbors"):  # Lists may name a few clips on purpose.
        return share
    # Else a handful of odd clips could be the prompts of all the others.
    rows = selection.some_allowed(len(probe.rows))
    spread, seconds = recipe.prompt_stretch * bool(recipe.prompt_stretch_prob), table.seconds(rows)
    whole = (seconds >= recipe.prompt_seconds[0] * (1 - spread)) & (seconds <= recipe.prompt_seconds[1] * (1 + spread))
    assert table.codec is not None
    return min(share, float(np.mean(whole | recipe.prompt_rules(table.codec).has_word_ends(table, rows))))


def _shown(recipe: PromptedCodes, names: Iterable[str]) -> str:
    return ", ".join(spelled(recipe, name) for name in names if getattr(recipe, name) is not None)


def _why_none_is_near(table: Table) -> str:
    if not (table.has("recording") or table.has("neighbors")):
        return "needs recordings, and the data names none"
    if not any(map(table.has, ("start", "position", "neighbors"))):
        return "needs each sample's start or position in its recording, and the data has neither"
    return "is too tight"
