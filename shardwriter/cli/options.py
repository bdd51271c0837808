"""The options of the `shardwriter` command, with their help."""

from typing import Annotated

from typer import Argument, Option

from shardwriter.errors import UsageError


def _option(help: str, panel: str | None = None, metavar: str | None = None, *names: str) -> object:
    return Option(*names, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


def pairs(option: str, given: list[str] | None) -> list[tuple[str, str]]:
    """From values of the form NAME=VALUE."""
    for text in given or ():
        if "=" not in text:
            raise UsageError(f"{option} takes NAME=VALUE, not {text!r}.")
    return [(name.strip(), value) for name, _, value in (text.partition("=") for text in given or ())]


_READING, _AUDIO, _CODES, _TEXT, _CLUSTER = "Reading", "Audio", "Codes", "Phonemes", "Several machines"

DatasetUrl = Annotated[str, Argument(metavar="URL", help="The dataset: a folder, s3://... or an fsspec URL.")]
Out = Annotated[str | None, _option("Where to write: a folder, s3://... or an fsspec URL.", None, "URL")]
Jobs = Annotated[int | None, _option("Worker processes. One for each core if not given.")]
Device = Annotated[str, Option(help="Where to encode: auto, cpu, all, or GPUs such as cuda:0,cuda:1.")]
Overwrite = Annotated[bool, _option("Replace the dataset at --out.", None, None, "--overwrite")]
Append = Annotated[bool, _option("Add samples to the dataset at --out, with its settings.", None, None, "--append")]
Readmit = Annotated[bool, _option("Take in what `remove` took out of a dataset.", None, None, "--readmit")]
Part = Annotated[
    str | None, _option("Do share I, from 0, of N; or auto, under Kubernetes or SLURM. Then commit.", _CLUSTER, "I/N")
]
Dask = Annotated[str | None, _option("Do the work on this Dask scheduler's workers.", _CLUSTER, "ADDRESS")]
DryRun = Annotated[bool, _option("Show the layout, the columns and the first rows.", None, None, "--dry-run")]
OnlyShow = Annotated[bool, _option("Show what would change, and change nothing.", None, None, "--dry-run")]
ShardSize = Annotated[str, Option(help="The approximate size of a shard.")]
MaxSeconds = Annotated[float | None, _option("Longer audio is rejected: 600 for a corpus, if not given.")]
MaxRejected = Annotated[str, Option(help="Fail if more than this share is rejected.")]

Layout = Annotated[str | None, _option("The corpus's layout. Detected if not given.", _READING)]
AudioRoot = Annotated[str | None, _option("Where a manifest's relative audio paths start.", _READING, "DIR")]
Columns = Annotated[list[str] | None, _option("A table's column for a field.", _READING, "FIELD=NAME", "--column")]
Pattern = Annotated[str | None, _option("A regular expression for a manifest's lines.", _READING)]
Alignments = Annotated[str | None, _option("A folder of TextGrids.", _READING, "DIR")]
Subtitles = Annotated[str | None, _option("Which subtitles to read, such as en.vtt, or none.", _READING, "ENDING")]
Split = Annotated[str | None, _option("Which of the corpus's splits to read.", _READING)]
Where = Annotated[str | None, _option("Take only the samples of a dataset that match, such as 'mos > 3'.", _READING)]
Speaker = Annotated[str | None, _option("One speaker for all of the inputs.", _READING)]
SharedNames = Annotated[
    str | None, _option("Whether a speaker's name that corpora share is one person.", _READING, "same|apart")
]
AllowCommands = Annotated[bool, _option("Run the shell commands in a wav.scp.", _READING, None, "--allow-commands")]
ArrayShape = Annotated[str | None, _option("The shape of a raw array's rows.", _READING, "FRAMES,CODEBOOKS")]
ArrayDtype = Annotated[str | None, _option("The type of a raw array, such as uint16.", _READING)]

AudioFormat = Annotated[str | None, _option("Force flac, mp3, ogg or opus.", _AUDIO)]
Channel = Annotated[int | None, _option("Take this channel, from 0, and not the mean of all.", _AUDIO)]
Loudness = Annotated[float | None, _option("Set each sample to this loudness, such as -23.", _AUDIO, "LUFS")]
TrimSilence = Annotated[bool, _option("Cut silence from both ends.", _AUDIO, None, "--trim-silence")]
Segment = Annotated[
    bool | None, _option("Cut recordings that have no text at their pauses.", _AUDIO, None, "--segment/--no-segment")
]
SegmentSeconds = Annotated[str | None, _option("How long the pieces may be: 1,30 if not given.", _AUDIO, "LEAST,MOST")]

Codec = Annotated[str | None, _option("mimi (the default), a name on the hub, a path, module:Class, or none.", _CODES)]
Codebooks = Annotated[int | None, _option("How many to store: 8, or all if there are fewer.", _CODES)]
Precision = Annotated[str | None, _option("float32, or tf32 or bfloat16, which change some codes.", _CODES)]
FrameRate = Annotated[float | None, _option("Frames a second of ready codes.", _CODES)]
CodebookSize = Annotated[int | None, _option("Entries in a codebook of ready codes.", _CODES)]

Language = Annotated[str | None, _option("The language of texts that name none: en-us if not given.", _TEXT)]
Vocab = Annotated[str | None, _option("The symbols in the order of their ids, or a dataset.json.", _TEXT, "FILE")]
STYLES = "stress, codepoints, vits, piper, voicestar, characters, pinyin or japanese"
Phonemizer = Annotated[str | None, _option(f"espeak (the default), none, or a model's own: {STYLES}.", _TEXT)]
