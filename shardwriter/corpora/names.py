"""What the names of a corpus's files and folders say."""

import re
import unicodedata
from contextlib import suppress
from itertools import takewhile

from shardwriter.storage.urls import redact

# Audio is often converted from these, and the copy left beside them.
RARE_ENDINGS = frozenset(
    ".3g2 .3ga .adts .asf .avi .awb .bwf .dsf .dts .eac3 .ec3 .f4a .f4v .flv .gsm .ircam .m2a .m2ts .m4r .m4v .mpa "
    ".mpeg .mpg .mpga .mts .nist .ogv .ra .rf64 .rm .rmvb .sf .shn .snd .sox .tak .ts .tta .vob .voc .weba .wmv".split()
)
AUDIO_ENDINGS = RARE_ENDINGS | frozenset(
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .caf .flac .m4a .m4b .mka .mkv .mov .mp2 .mp3 .mp4 .mpc .oga .ogg "
    ".opus .sph .spx .w64 .wav .wave .webm .wma .wv".split()
)
AUDIO_NAME = re.compile(rf"\.(?:{'|'.join(sorted(ending[1:] for ending in AUDIO_ENDINGS))})\b", re.IGNORECASE)
# Of one utterance each, the earlier being preferred.
TRANSCRIPTS = (".normalized.txt", ".txt", ".lab", ".original.txt", ".transcript", ".transcription", ".text", ".json")
SUBTITLES = (".vtt", ".srt")
OTHER_TRANSCRIPTS = tuple(".cha .ctm .docx .eaf .lrc .phn .srt .stm .textgrid .trans .trn .trs .vtt .wrd".split())
_TEXT_ENDINGS = frozenset((*TRANSCRIPTS, *OTHER_TRANSCRIPTS))
_MANIFESTS = frozenset(
    ".csv .data .json .jsonl .list .lst .manifest .ndjson .parq .parquet .pq .psv .tab .tsv .txt".split()
)
_SPLITS = "train|training|dev|val|valid|validation|test|eval"
_QUALIFIER = r"clean|other|\d+h?"
_SPLIT_FOLDER = re.compile(rf"(?:split=|partial-)?((?:{_SPLITS})(?:[._-](?:{_QUALIFIER}))*)")
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_PIECE = re.compile(r"(?:bucket|part|shard|chunk|batch|split|fold)s?[_-]?\d*|parquet|sharded_manifests")


def split_ending(path: str) -> tuple[str, str]:
    stem, dot, ending = path.rpartition(".")
    return (stem, dot + ending) if stem and "/" not in ending else (path, "")


def ending_of(path: str) -> str:
    return split_ending(path)[1].lower()


def is_audio(path: str) -> bool:
    return ending_of(path) in AUDIO_ENDINGS


def is_text_path(cell: str) -> bool:
    return ending_of(cell.strip()) in _TEXT_ENDINGS


def is_tar(path: str) -> bool:
    return redact(path).lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"))


def is_manifest(path: str) -> bool:
    return ending_of(path.removesuffix(".gz").removesuffix(".gzip")) in _MANIFESTS


def are_ids(cells: list[str]) -> bool:
    """As utt1, anna_b and 001, none of which anybody says."""
    return bool(cells) and all(
        re.fullmatch(r"[\w./-]*[^\W_]", cell, re.ASCII) and re.search(r"[A-Za-z][-./]?\d|\d-\d+-\d|_|^0\d\d", cell)
        for cell in cells
    )


def is_notice(name: str) -> bool:
    return name.lower().startswith(("readme", "license", "licence", "copying", "changelog"))


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    return split_ending(name_of(path))[0]


def parent_of(path: str) -> str:
    """The top of a disk or a bucket is its own parent."""
    parent = path.rpartition("/")[0]
    return path if parent.endswith("/") else parent or "/"


def upwards(folder: str) -> list[str]:
    """A folder, and then each one above it."""
    return [folder] if parent_of(folder) == folder else [folder, *upwards(parent_of(folder))]


def join(folder: str, path: str) -> str:
    return f"{folder.removesuffix('/')}/{path}" if path else folder


def common_folder(folders: list[str]) -> str:
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/"


def less_audio_ending(path: str) -> str:
    stem, ending = split_ending(path)
    return stem if ending.lower() in AUDIO_ENDINGS else path


def key_of(name: str) -> str:
    """The same for a name however its accents are written, and in an ASCII locale too."""
    if name.isascii():
        return name
    with suppress(UnicodeError):
        name = name.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", name)


def plain_name(name: str) -> str:
    """The same for "Speaker ID", "speaker_id" and "speakerId". A unit of seconds is dropped."""
    return re.sub(r"[\W_]+", "", re.sub(r"[(\[](s|secs?|seconds)[)\]]", "", key_of(name).lower()))


def split_of(manifest: str) -> str | None:
    """The split that a manifest is named for, as in cuts_dev.jsonl, train/metadata.csv or dev/bucket1/a.tar."""
    name = name_of(manifest).lower()
    if (shard := _HUB_SHARD.fullmatch(name)) and _SPLIT_FOLDER.fullmatch(shard[1]):
        return shard[1]
    if found := set(re.findall(rf"(?<![a-z])(?:{_SPLITS})(?![a-z])", name)):
        return found.pop() if len(found) == 1 else None
    folder = parent_of(manifest)
    while _PIECE.fullmatch(name_of(folder)):
        folder = parent_of(folder)
    named = _SPLIT_FOLDER.fullmatch(name_of(folder).lower())
    return named[1] if named else None


def hub_split_of(path: str) -> str | None:
    """Hugging Face's two ways to name any split: other-00000-of-00002.parquet and other/0000.parquet."""
    if shard := _HUB_SHARD.fullmatch(name_of(path)):
        return shard[1]
    return name_of(parent_of(path)) if re.fullmatch(r"\d{4}\.parquet", name_of(path)) else None


def sub_corpus_name(folder: str) -> str:
    """Empty for a folder that is only a split or a piece of its corpus: train-clean-100, bucket2."""
    return "" if _PIECE.fullmatch(folder.lower()) else less_split(folder)


def less_split(name: str) -> str:
    if _SPLIT_FOLDER.fullmatch(name.lower()):
        return ""
    return re.sub(rf"(?i)(?:^|[._-])(?:{_SPLITS})(?:[._-](?:{_QUALIFIER}))*(?![^._-])", "", name).strip("._-")


def libri_subset(chapter: str) -> str | None:
    subset = name_of(parent_of(parent_of(chapter)))
    return subset if re.fullmatch(r"(train|dev|test)-(clean|other)(-\d+)?", subset) else None


def some(names: list[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
