"""Writing small corpora, and reading them back."""

import io
import json
import tarfile

from shardwriter import Rejected, read_corpus


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def items(source, layout=None, **options):
    return {item.id: item for item in read_corpus(source, layout, **options)}


def read(source, layout=None, **options):
    return {
        id: item.reason if isinstance(item, Rejected) else (item.text, item.speaker)
        for id, item in items(source, layout, **options).items()
    }


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            tar.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


def textgrid(**tiers):
    """Praat's short form."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, 60, "<exists>", len(tiers)]
    for name, intervals in tiers.items():
        lines += ['"IntervalTier"', f'"{name}"', 0, 60, len(intervals)]
        lines += [part for start, end, label in intervals for part in (start, end, f'"{label}"')]
    return "\n".join(map(str, lines))
