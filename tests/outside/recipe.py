"""Recipes from outside the package, which use only what `stream` exports."""

from dataclasses import dataclass

import numpy as np

import stream


@dataclass(frozen=True, kw_only=True)
class CodePieces(stream.Recipe):
    """A piece of each sample's codes, of a drawn length, and the beginning of any sample as a negative."""

    columns = (("codes", "codes"),)

    least_share: float = 0.5

    def frame_rate(self, context):
        return context.codec.frame_rate

    def frames(self, table, rows):
        return table.frames(rows)

    def draw(self, selection, rows, random, longest):
        whole = self.frames(selection.table, rows)
        share = self.least_share + (1 - self.least_share) * random.uniform("share")
        frames = np.where(whole > longest, whole, np.ceil(share * whole).astype(int))
        return {
            "frames": frames,
            "start": random.below("start", whole - frames + 1),
            "negative": selection.rows[random.below("negative", len(selection.rows))].astype(int),
        }

    def reads(self, rows, draws):
        return {"codes": stream.Read("codes", rows), "negative": stream.Read("codes", draws["negative"])}

    def build(self, work, context):
        items = [stream.Item(work, context, place) for place in range(len(work.sources))]
        return stream.collate([self._load(item) for item in items], context)

    def _load(self, item):
        start = item.drawn("start")
        return {
            "piece": item.codes()[:, start : start + item.frames],
            "start": start,
            "negative": item.codes("negative")[:, :8],
            "negative_id": item.work.ids["negative"][item.place],
        }


@dataclass(frozen=True, kw_only=True)
class Spoken(stream.SimpleRecipe):
    """A wave, and its text in lower case."""

    def load(self, item):
        return {"wave": item.wave(), "said": item.facts["text"].lower()}
