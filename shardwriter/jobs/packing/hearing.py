"""Running the detector over whole recordings: in this process, in workers, or on a Dask cluster."""

from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

from shardwriter.common.pool import WorkerDied
from shardwriter.errors import AudioError, SpeechShardsError
from shardwriter.jobs.execution.dask import map_on_cluster
from shardwriter.jobs.execution.processes import choose_jobs, start_pool
from shardwriter.jobs.execution.runner import Workers
from shardwriter.jobs.execution.scratch import scratch_folder
from shardwriter.jobs.packing.audio_source import AudioSource, origin_of
from shardwriter.jobs.packing.items import Parcel, Spooled, unpack_parcel
from shardwriter.jobs.packing.spool import Spool
from shardwriter.listening.detector import detect_speech, require_detector
from shardwriter.listening.pauses import Cuts, choose_cuts
from shardwriter.utterance import Rejected

# For a recording whose id the dataset has, it is only whether this is the same file.
Heard = Cuts | Rejected | bool


@dataclass(frozen=True)
class Hearing:
    """A task is a recording, and the origins that the dataset has under its id."""

    audio: AudioSource
    seconds: tuple[float, float]

    def __call__(self, task: tuple[Spooled, set[int]]) -> tuple[int, Heard]:
        spooled, origins = task
        recording = spooled.item().utterance
        channel, (least, most) = self.audio.channel_of(recording), self.seconds
        try:
            with self.audio.opened(recording.audio, is_long=True) as (reader, path):
                with suppress(OSError):  # Reading it will say what is wrong.
                    if origins:
                        return spooled.number, origin_of(path, channel) in origins
                activity = detect_speech((clip.wave, clip.sample_rate) for clip in reader.read_blocks(path, channel))
        except AudioError as error:
            return spooled.number, Rejected(recording.id, recording.source or "", error.reason, str(error))
        return spooled.number, choose_cuts(activity, round(1000 * least), round(1000 * most))

    def on_another_machine(self, task: tuple[Parcel, set[int]]) -> tuple[int, Heard]:
        require_detector()
        with scratch_folder() as scratch:
            ((spooled,), _), origins = unpack_parcel(task[0], scratch), task[1]
            return replace(self, audio=replace(self.audio, scratch=scratch))((spooled, origins))


def hear_each(
    hearing: Hearing, recordings: Spool, waiting: Iterator[tuple[int, set[int]]], workers: Workers
) -> Generator[tuple[int, Heard]]:
    """As they are finished, since their lengths differ so much. The next is drawn only when there is room."""
    if workers.dask is not None:
        parcels = ((recordings.parcel(number), origins) for number, origins in waiting)
        yield from map_on_cluster(hearing.on_another_machine, parcels, workers.dask)
        return
    tasks = ((next(recordings.tasks(number)), origins) for number, origins in waiting)
    first = list(islice(tasks, choose_jobs(workers.jobs)))
    if len(first) < 2:
        yield from map(hearing, chain(first, tasks))
        return
    with closing(start_pool(hearing, len(first), 1)) as pool:
        running = set(map(pool.submit, first))
        try:
            while running:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
                running.update(map(pool.submit, islice(tasks, len(done))))
        except WorkerDied as error:
            raise SpeechShardsError(f"{error} while it cut a recording. Run the same command again.") from error
