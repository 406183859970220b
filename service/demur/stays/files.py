"""Stays on disk: a file, a folder or a `.tar.gz`, read one stay at a time."""

import os
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from demur.errors import InputError
from demur.stays import challenge, episode
from demur.stays.request import id_of, parse_json, parse_request
from demur.stays.stay import MAX_OBSERVATIONS, Stay
from demur.stays.table import decode, read_table

MAX_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Failure:
    """What stands in the place of a stay that could not be read or scored."""

    id: str | None
    error: str


def read_stay(path: str | os.PathLike[str]) -> Stay:
    """Read one stay from a JSON request, a challenge record or a MIMIC-III episode.

    Raises:
        InputError: The file cannot be read, or does not hold exactly one stay.
    """
    first, *more = islice(read_entries([Path(path)]), 2)
    if isinstance(first, Failure):
        raise InputError(first.error)
    if more:
        raise InputError(f"{path} holds more than one stay")
    return first


def read_stays(*paths: str | os.PathLike[str]) -> Iterator[Stay]:
    """Yield the stays in some files, folders or `.tar.gz` archives, one at a time.

    Raises:
        InputError: A file cannot be read.
    """
    for stay in read_entries(map(Path, paths)):
        if isinstance(stay, Failure):
            raise InputError(stay.error)
        yield stay


def read_entries(paths: Iterable[Path]) -> Iterator[Stay | Failure]:
    """Yield the stays under `paths`, folders in order of name. A bad file yields a `Failure`."""
    for path in paths:
        empty = True
        for stay in _read_path(path):
            empty = False
            yield stay
        if empty:
            yield _failure(str(path), "holds no stays")


def parse_record(text: str, file_name: str | None = None) -> Stay:
    """Read a table that holds one stay: a challenge record, or a MIMIC-III episode."""
    table = read_table(text, challenge.HEADER, episode.HEADER, most_rows=MAX_OBSERVATIONS + 1)
    if len(table.lines) > MAX_OBSERVATIONS:
        raise InputError(f"a stay may have at most {MAX_OBSERVATIONS:,} observations")
    if "parameter" not in table.columns:
        return replace(episode.episode_of(table), id=file_name)
    return challenge.record_of(table)


def parse_entry(document: object) -> Stay | Failure:
    """Read one entry of a batch, where a bad stay must not stop the rest."""
    try:
        return parse_request(document)
    except InputError as error:
        return Failure(id_of(document), str(error))


def _read_path(path: Path) -> Iterator[Stay | Failure]:
    try:
        if path.is_dir():
            for child in sorted(path.iterdir()):
                if not _hidden(child.name):
                    yield from _read_path(child)
        elif path.name.lower().endswith((".tar.gz", ".tgz")):
            yield from _read_archive(path)
        else:
            with path.open("rb") as file:
                yield from _read_file(file, str(path))
    except OSError as error:
        yield _failure(str(path), error.strerror or "cannot be read")


def _read_archive(path: Path) -> Iterator[Stay | Failure]:
    """Read the members where they lie. Nothing is unpacked, and links are not followed."""
    with path.open("rb") as packed:
        try:
            with tarfile.open(fileobj=packed, mode="r:gz") as archive:
                for member in archive:
                    hidden = any(map(_hidden, PurePosixPath(member.name).parts))
                    if member.isfile() and not hidden and (file := archive.extractfile(member)):
                        yield from _read_file(file, f"{path}/{member.name}")
                # tarfile takes a damaged header for the end, and gzip checks its sum only there.
                while archive.fileobj and archive.fileobj.read(2**20):
                    pass
        except (tarfile.TarError, EOFError, OSError, zlib.error):
            yield _failure(str(path), "is damaged, or is not a .tar.gz archive")


def _read_file(file: IO[bytes], source: str) -> Iterator[Stay | Failure]:
    data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise InputError(f"a file may have at most {MAX_BYTES // 2**20} MiB")
        text = decode(data)
        if not (source.lower().endswith(".json") or text.lstrip().startswith("{")):
            yield replace(parse_record(text, _name_of(source)), source=source)
            return
        document = parse_json(text)
    except InputError as error:
        yield _failure(source, str(error))
        return
    is_batch = isinstance(document, dict) and list(document) == ["stays"]
    entries = document["stays"] if is_batch and isinstance(document["stays"], list) else [document]
    for place, stay in enumerate(map(parse_entry, entries), 1):
        where = f"{source}, stay {place}" if is_batch else source
        if isinstance(stay, Stay):
            yield replace(stay, source=where)
        else:
            yield _failure(where, stay.error, stay.id)


def _failure(source: str, error: str, stay_id: str | None = None) -> Failure:
    return Failure(stay_id or _name_of(source), f"{_as_text(source)}: {error}")


def _name_of(source: str) -> str:
    return Path(_as_text(source)).name


def _as_text(source: str) -> str:
    return source.encode(errors="replace").decode()  # a file's name may be any bytes


def _hidden(name: str) -> bool:
    """Is this something that an operating system, or the MIMIC-III benchmark, left beside stays?"""
    if name.lower().endswith("listfile.csv"):
        return True
    return (name.startswith(".") and name != "..") or name in ("__MACOSX", "Thumbs.db")
