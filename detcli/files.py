"""Reading text, YAML and JSON with errors that name the place, and writing files atomically."""

import codecs
import csv
import io
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
import yaml

from detcli import limits
from detcli.errors import RunError, UserError
from detcli.overwriting import Output, check_output
from detcli.overwriting import PathLike as PathLike

RUNS = Path("runs")
OUTPUT_MARK = ".detcli-output"
SCRATCH = ".partial-"


@contextmanager
def open_input(path: PathLike, limit: int, buffering: int = -1) -> Iterator[Any]:
    """Open one of the user's files as bytes, unless it is larger than `limit`."""
    try:
        with open(path, "rb", buffering) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise UserError(f"{path}: larger than the limit of {limit >> 20:,} MB.")
            yield file
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from None


def read_text(path: PathLike, limit: int = limits.SMALL_FILE_BYTES) -> str:
    """A UTF-8 file's text, without its byte-order mark."""
    with open_input(path, limit, buffering=0) as file:
        data = file.read()
    try:
        return str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: PathLike) -> list[str]:
    """The lines that are not blank, stripped."""
    lines = read_text(path, limits.TEXT_BYTES).splitlines()
    return [text for line in lines if (text := line.strip())]


@contextmanager
def mapped(path: PathLike) -> Iterator[bytes | mmap.mmap]:
    """A JSON file's bytes, mapped so that a large file is not copied."""
    with open_input(path, limits.JSON_BYTES) as file:
        if os.fstat(file.fileno()).st_size < 2**20:
            yield file.read()
        else:
            yield mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_json(path: PathLike, schema: Any) -> Any:
    """A JSON file as the type `schema`. Fields that the schema lacks are skipped unparsed."""
    with mapped(path) as data:
        start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
        try:
            return msgspec.json.decode(memoryview(data)[start:], type=schema, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"{path}: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(
                f"{path}: {error}. It must be JSON in UTF-8, without NaN or Infinity."
            ) from None
        except RecursionError:
            raise UserError(f"{path}: the JSON is nested too deeply.") from None


def parse_yaml(text: str, source: PathLike, *, as_text: bool = False) -> Any:
    """Parse YAML, refusing repeated keys. With `as_text`, `no` and `010` stay strings."""
    try:
        _check_yaml(text, source)
        return yaml.load(text, yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UserError(f"{source}: not valid YAML: {cause}") from None


def _check_yaml(text: str, source: PathLike) -> None:
    """Refuse what PyYAML lets through: a repeated key, deep nesting, aliases that multiply."""
    depth = aliases = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > limits.YAML_DEPTH or aliases > limits.YAML_ALIASES:
            raise UserError(
                f"{source}: past the limit of {limits.YAML_DEPTH} levels of nesting "
                f"or {limits.YAML_ALIASES} aliases."
            )
    pending, visited = [yaml.compose(text, yaml.BaseLoader)], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, yaml.MappingNode) or id(node) in visited:
            continue
        visited.add(id(node))
        keys = set()
        for key, value in node.value:
            if str(key.value) in keys:
                line = key.start_mark.line + 1
                raise UserError(f"{source}, line {line}: the key '{key.value}' is repeated.")
            keys.add(str(key.value))
            pending.append(value)


def write_file(path: PathLike, content: bytes | str, *, own: bool = False) -> None:
    """Write `path` in one step: after a crash, a power cut or a full disk, it is still whole.

    A file that is there is replaced only as `overwriting` allows, unless it is the caller's `own`:
    part of a locked output folder, or of the cache.
    """
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if not own:
            check_output(path, Output.of(data))
        with _scratch_beside(Path(path)) as partial:
            with open(partial, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None


def write_json(path: PathLike, document: Any, *, indent: int = 0, own: bool = False) -> None:
    """`write_file` for JSON; NaN becomes null."""
    data = msgspec.json.encode(document)
    write_file(path, msgspec.json.format(data, indent=indent) + b"\n" if indent else data, own=own)


def without_formulas(text: str) -> str:
    """A cell with a `'` before whatever a spreadsheet would run. Some split cells at semicolons."""
    return re.sub(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@])", "'", text)


def csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    """Rows of a UTF-8 CSV file, in which no text is a formula."""

    def cell(value: object) -> object:
        return without_formulas(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """A scratch folder that becomes `target` only once it is complete."""
    with _scratch_beside(target) as folder:
        folder.mkdir()
        yield folder
        if target.is_dir() and any(target.iterdir()):
            return  # another process made it meanwhile
        folder.replace(target)


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=SCRATCH) as scratch:
        yield Path(scratch, "new")


def cache_folder() -> Path:
    """Where the demo set and unpacked zips are kept."""
    return Path(os.environ.get("DETCLI_CACHE") or platformdirs.user_cache_dir("detcli"))


def numbered(folder: Path) -> Path:
    """A new folder: `folder`, or the first of `folder-2`, `folder-3`... that is free."""
    try:
        return FreeNames().create(folder, lambda path: path.mkdir(parents=True))
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Give --out.") from None


class FreeNames:
    """Gives out names that differ even without their case, by numbering those that are taken."""

    def __init__(self, taken: Iterable[str] = (), joint: str = "-") -> None:
        self.joint = joint
        # Each name with the last number tried for it, so that a thousand namesakes stay quick.
        self.numbers = {name.lower(): 1 for name in taken}

    def take(self, stem: str, suffix: str = "") -> str:
        """The name itself, or the first of `stem-2`, `stem-3`... with the suffix that is free."""
        name = stem + suffix
        wanted = name.lower()
        while name.lower() in self.numbers:
            self.numbers[wanted] += 1
            name = f"{stem}{self.joint}{self.numbers[wanted]}{suffix}"
        self.numbers[name.lower()] = 1
        return name

    def create(self, wanted: Path, make: Callable[[Path], object], suffix: str = "") -> Path:
        """Let `make` create a path with a free name. If another process came first, it raises
        `FileExistsError`, and gets the next name."""
        while True:
            path = wanted.with_name(self.take(wanted.name, suffix))
            try:
                make(path)
            except FileExistsError:
                if not os.path.lexists(path):  # a parent is no folder
                    raise
            else:
                return path


def make_output_folder(folder: Path) -> None:
    """Create a folder. A new or empty one is marked, so that it is never read as part of a dataset
    or as images to predict on, as `runs/` would be after `--data .`."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / OUTPUT_MARK).touch()


@contextmanager
def locked_output(folder: Path) -> Iterator[None]:
    """Make an output folder, and keep other runs out. The lock goes when the process dies."""
    from filelock import FileLock, Timeout  # it imports asyncio, which `predict` need not wait for

    lock = FileLock(folder / ".lock", timeout=0)
    try:
        make_output_folder(folder)
        lock.acquire()
    except Timeout:
        raise UserError(f"Another run is writing into {folder}. Choose another --out.") from None
    except OSError as error:
        raise UserError(f"Cannot write into {folder}: {error.strerror}.") from None
    try:
        for left_by_a_crash in folder.glob(f"{SCRATCH}*"):
            shutil.rmtree(left_by_a_crash, ignore_errors=True)
        yield
    finally:
        lock.release()
