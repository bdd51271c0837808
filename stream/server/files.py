"""A dataset's own files, as it was when the server started. Only what its manifest names is served."""

import asyncio
import hashlib
import re
import tarfile
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache

import msgspec
from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse

from shardwriter.errors import DatasetError
from shardwriter.format.manifest import MANIFEST, File, encode_manifest
from shardwriter.format.stored import read_stored_ranges
from shardwriter.storage.store import Range
from stream.catalog.table import Table, digest
from stream.server.refusals import report
from stream.server.responses import LongResponse
from stream.server.service import Service

_CHUNK_BYTES = 1 << 20
_KEPT_MANIFESTS = 4
_TYPES = {"json": "application/json", "jsonl": "application/jsonl", "tar": "application/x-tar"}


class DatasetFiles:
    """Adopted tars lie elsewhere. They are served under adopted/, and the manifest that is served says so."""

    def __init__(self, service: Service, table: Table) -> None:
        self._service, self._store = service, table.store
        # Earlier generations aren't served, since they may hold samples that were removed.
        self._manifest = msgspec.structs.replace(table.manifest, superseded=[], generations=[])
        self._files = {file.path: file for file in self._manifest.own_files()}
        self._tags = {path: str(file.sha256) for path, file in self._files.items()}
        for number, shard in enumerate(table.manifest.shards):
            if (tar := shard.files["main"]).sha256 is None:
                self._files[_adopted(number)] = tar
                self._tags[_adopted(number)] = digest(shard.files["index"].sha256, tar.size)
        self._checked: set[str] = set()
        self._manifest_at = lru_cache(_KEPT_MANIFESTS)(self._encode_manifest)

    async def answer(self, request: Request, path: str) -> Response:
        if not path:
            return JSONResponse([MANIFEST, *sorted(self._files)])
        if path == MANIFEST:
            manifest, tag = await asyncio.to_thread(self._manifest_at, _folder_url(request))
            size = len(manifest)
        elif path in self._files:
            size, tag = self._files[path].size, self._tags[path]
        else:
            raise HTTPException(404, f"The dataset has no such file. Its {MANIFEST} names those that it has.")
        tag = f'"{tag}"'
        headers = {"ETag": tag, "Accept-Ranges": "bytes"}
        if "if-match" in request.headers and not _lists(request.headers["if-match"], tag):
            raise HTTPException(412, "The file has another ETag.", headers)
        if _lists(request.headers.get("if-none-match", "").replace("W/", ""), tag):
            return Response(status_code=304, headers=headers)
        part = _wanted_range(request.headers, size, tag)
        if part:
            headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
        status, part = 206 if part else 200, part or range(size)
        headers["Content-Length"] = str(len(part))
        headers["Content-Type"] = _TYPES.get(path.rpartition(".")[2], "application/octet-stream")
        if path == MANIFEST:
            return Response(manifest[part.start : part.stop], status, headers | {"Cache-Control": "no-cache"})
        file = self._files[path]
        if path not in self._checked:
            await asyncio.to_thread(self._check, path, file)
        if request.method == "HEAD":
            return Response(status_code=status, headers=headers)

        def last_words(error: BaseException) -> bytes:
            report(error, f"sending {path}")
            return b""  # The body is then shorter than Content-Length, which every client notices.

        return LongResponse(self._service, "files", self._chunks(file, part), last_words, headers, status)

    def _encode_manifest(self, folder_url: str) -> tuple[bytes, str]:
        """With its ETag. The format names an adopted tar only by its whole URL."""
        shards = list(self._manifest.shards)
        for number, shard in enumerate(shards):
            if (tar := shard.files["main"]).sha256 is None:
                moved = File(f"{folder_url}/{_adopted(number)}", tar.size, None)
                shards[number] = msgspec.structs.replace(shard, files=shard.files | {"main": moved})
        data = encode_manifest(msgspec.structs.replace(self._manifest, shards=shards))
        return data, hashlib.sha256(data).hexdigest()

    async def _chunks(self, file: File, part: range) -> AsyncGenerator[bytes]:
        for offset in part[::_CHUNK_BYTES]:
            yield await asyncio.to_thread(self._read, file, offset, min(_CHUNK_BYTES, part.stop - offset))

    def _read(self, file: File, offset: int, size: int) -> bytes:
        (data,) = read_stored_ranges(self._store, [Range(file.path, offset, size)])
        if len(data) != size:
            raise DatasetError(f"{self._store.describe(file.path)} is cut short. Restore that file.")
        return data

    def _check(self, path: str, file: File) -> None:
        """A manifest is a stranger's text, so what it calls an adopted tar has to be one, and of that size."""
        try:
            if self._store.size(file.path) != file.size:
                raise DatasetError(f"{path} isn't of the size that {MANIFEST} gives. Restore that file.")
            if file.sha256 is None:
                tarfile.TarInfo.frombuf(self._read(file, 0, tarfile.BLOCKSIZE), "utf-8", "replace")
        except FileNotFoundError:
            raise HTTPException(404, f"{path} is missing from the dataset. Restore it, or pack again.") from None
        except tarfile.HeaderError:
            raise DatasetError(f"{path} is not a tar. Adopt the tars again.") from None
        self._checked.add(path)


def _adopted(shard: int) -> str:
    return f"adopted/{shard:06d}.tar"


def _folder_url(request: Request) -> str:
    """As the client wrote it. A proxy that ends TLS says so in X-Forwarded-Proto."""
    host = request.headers.get("host", "")
    if not re.fullmatch(r"[\w.:\[\]-]{1,260}", host, re.ASCII):
        raise HTTPException(400, "The Host header must name this server.")
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{host}{request.scope['path'].removesuffix('/' + MANIFEST)}"


def _lists(header: str, tag: str) -> bool:
    return bool({"*", tag} & {listed.strip() for listed in header.split(",")})


def _wanted_range(headers: Mapping[str, str], size: int, tag: str) -> range | None:
    """None for the whole file, which HTTP allows as the answer to several ranges or to a malformed one."""
    found = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", headers.get("range", "").strip(), re.IGNORECASE)
    if not found or not any(found.groups()) or headers.get("if-range", tag) != tag:
        return None
    first, last = found.groups()
    part = range(int(first), min(int(last or size) + 1, size)) if first else range(max(size - int(last), 0), size)
    if not part:
        raise HTTPException(416, f"The file has {size:,} bytes.", {"Content-Range": f"bytes */{size}"})
    return part
