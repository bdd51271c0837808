"""Random sequences of jobs, some of them killed, against a dictionary that says what the dataset must hold."""

import random
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import webdataset

import shardwriter
from tests.shardwriter.jobs.editing.corpus import ANIMALS, DEEDS, RECIPE, manifest, pack, utterance
from tests.support.batches import loader
from tests.support.datasets import listing
from tests.support.jobs import Killed, killed_after

STEPS = 14
# Its samples never change, so that there is always a split for training.
ANCHOR = "s0"


def head(wave, sample_rate):
    return wave[:4]


def new_sample(n, speaker, split):
    one = replace(utterance(n, speaker, split=split), alignment=None)
    facts = {"text": one.text, "speaker": speaker, "language": "en-us", "split": split}
    return one, facts | {"mos": None, "x": None, "has_head": False, "audio": one.audio, "codes": one.codes.tolist()}


class World:
    """Each step changes `model`, and gives the job that should do the same to the dataset."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.made = folder, random.Random(seed), 16
        self.corpus, facts = map(list, zip(*(new_sample(n, f"s{n // 4}", "train") for n in range(16)), strict=True))
        self.url = pack(folder / "first", self.corpus, shard_size="50KB")
        self.model = {"samples": {one.id: own for one, own in zip(self.corpus, facts, strict=True)}, "banned": set()}
        self.history = {0: deepcopy(self.model)}

    @property
    def samples(self):
        return self.model["samples"]

    def some(self, most):
        free = sorted(id for id, one in self.samples.items() if one["speaker"] != ANCHOR)
        return self.random.sample(free, min(len(free), self.random.randint(1, most)))

    def splits(self):
        """By speaker. The steps keep each in one split."""
        return {one["speaker"]: one["split"] for one in self.samples.values() if one["speaker"] != ANCHOR}

    def update(self):
        rows, choose, splits = [], self.random.choice, self.splits()
        for id in self.some(5):
            speaker = choose(sorted(splits))
            changes = [
                {"text": f"a {choose(ANIMALS)} {choose(DEEDS)}"},
                {"speaker": speaker, "split": splits[speaker]},
                {"language": choose(["de", "en-us"])},
                {"mos": choose([1, 2.5, 4])},
                {"x": [float(self.random.randrange(9)), 1.0]},
            ]
            row = {name: value for change in self.random.sample(changes, 2) for name, value in change.items()}
            self.samples[id] |= row
            rows.append(row | {"id": id})
        return rows and partial(shardwriter.update, self.url, rows)

    def remove(self):
        if not (ids := self.some(3)):
            return None
        speaker, scored = self.samples[ids[0]]["speaker"], [id for id, one in self.samples.items() if one["mos"] == 1]
        arguments, ids = self.random.choice(
            [
                ({"ids": ids}, ids),
                ({"speakers": speaker}, [id for id, one in self.samples.items() if one["speaker"] == speaker]),
                ({"where": "mos < 2"}, scored) if scored else ({"ids": ids}, ids),
            ]
        )
        self.model["banned"] |= {*ids, arguments.get("speakers")}
        for id in ids:
            del self.samples[id]
        return partial(shardwriter.remove, self.url, **arguments)

    def append(self):
        """With those samples of the first corpus that were removed, which must stay out."""
        splits, banned = self.splits(), self.model["banned"]
        utterances = [one for one in self.corpus if one.id in banned]
        for speaker in (f"new{self.made}", self.random.choice([ANCHOR, "s1", "s2", "s3"])):
            one, facts = new_sample(self.made, speaker, splits.get(speaker, "train"))
            utterances.append(one)
            self.made += 1
            if speaker not in banned:
                self.samples[one.id] = facts
        return partial(pack, self.url, utterances, append=True)

    def add(self):
        if all(one["has_head"] for one in self.samples.values()):
            return None
        for one in self.samples.values():
            one["has_head"] = True
        return partial(shardwriter.add, self.url, feature=head, frame_rate=1, jobs=1)

    def split(self):
        if not (training := sorted(speaker for speaker, split in self.splits().items() if split == "train")):
            return None
        speaker, name = self.random.choice(training), f"test{self.random.randrange(10**6)}"
        for one in self.samples.values():
            one["split"] = name if one["speaker"] == speaker else one["split"]
        return partial(shardwriter.split, self.url, speakers={name: [speaker]}, within="train")

    def restore(self):
        generation = self.random.choice(sorted(self.history))
        self.model = deepcopy(self.history[generation])
        return partial(shardwriter.restore, self.url, generation)

    def purge(self):
        return partial(shardwriter.purge, self.url)

    def copy(self):
        out = self.folder / f"copy{self.random.randrange(10**6)}"
        job = partial(shardwriter.pack, self.url, out, shard_size="40KB", jobs=1)
        with suppress(Killed), killed_after(self.random.randrange(30)):
            job()
        if not (out / "dataset.json").exists():
            job()
        shardwriter.discard(out)
        self.url, self.history = out, {}

    def take(self, step):
        before, generation = deepcopy(self.model), manifest(self.url)["generation"]
        if job := step():
            try:
                with killed_after(self.random.choice([10**6, self.random.randrange(45)])):
                    job()
            except Killed:
                self.recover(job, before, generation)
        now = manifest(self.url)
        kept = {earlier["number"]: self.history[earlier["number"]] for earlier in now["generations"]}
        self.history = kept | {now["generation"]: deepcopy(self.model)}

    def recover(self, job, before, generation):
        is_committed = manifest(self.url)["generation"] > generation
        assert_holds(self.url, (self.model if is_committed else before)["samples"])
        if not (is_committed or (self.url / ".unfinished/decision.json").exists()) and self.random.random() < 0.7:
            job()
            return
        shardwriter.discard(self.url)
        if manifest(self.url)["generation"] == generation:
            self.model = before


def spelled(one):
    return shardwriter.phonemize([one["text"]], one["language"])[0]


def assert_holds(url, samples):
    opened = shardwriter.open(url)
    assert len(opened) == len(samples)
    for id, one in samples.items():
        found = opened[id]
        vector = found["x"].tolist() if "x" in found.members else None
        assert one == {
            **{name: getattr(found, name) for name in ("text", "speaker", "language", "split")},
            "mos": found.metadata.get("mos"),
            "x": vector,
            "has_head": "head" in found.members,
            "audio": found.members["audio"],
            "codes": found.codes.tolist(),
        }


def assert_all_readers_agree(url, samples):
    assert_holds(url, samples)
    fields = "text", "speaker", "language", "split"
    assert {id: [*map(one.get, fields), one["phonemes"]] for id, one in listing(url).items()} == {
        id: [*map(one.get, fields), spelled(one)] for id, one in samples.items()
    }

    paths = [str(url / shard["files"]["main"]["path"]) for shard in manifest(url)["shards"]]
    stock = list(webdataset.WebDataset(paths, shardshuffle=False).decode())
    assert len({one["__key__"] for one in stock}) == len(samples)
    assert {
        one["json"]["id"]: [
            *map(one["json"].get, fields[:3]),
            one["phonemes.txt"],
            one["flac"],
            one["codes.npy"].tolist(),
        ]
        for one in stock
    } == {
        id: [*map(one.get, fields[:3]), " ".join(spelled(one)), one["audio"], one["codes"]]
        for id, one in samples.items()
    }

    for split in {one["split"] for one in samples.values()}:
        batches = loader(url, RECIPE, split=split)
        symbols = {number: symbol for symbol, number in batches.vocab.items()}
        assert sorted(
            (
                id,
                [symbols[n] for n in b["x"][row, : b["x_lens"][row]].tolist()],
                b["y"][row, :, : b["y_lens"][row]].tolist(),
            )
            for b in batches
            for row, id in enumerate(b["ids"])
        ) == sorted((id, spelled(one), one["codes"]) for id, one in samples.items() if one["split"] == split)
    found = shardwriter.verify(url)
    assert found.ok, str(found)
    assert found.files == sum(path.is_file() for path in url.rglob("*"))


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(4))
def test_all_readers_agree_with_a_dictionary(seed, tmp_path):
    world = World(tmp_path, seed)
    steps = [world.append, world.add, world.split, world.restore, world.purge, world.copy]
    steps += 2 * [world.update, world.remove]
    for step in world.random.sample(2 * steps, STEPS):
        world.take(step)
        assert_all_readers_agree(world.url, world.samples)
    for generation, model in world.history.items():
        assert_holds(f"{world.url}#generation={generation}", model["samples"])
