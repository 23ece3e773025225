"""The one rule for overwriting: a file is replaced only by a later output of its own kind.

`files.write_file` applies it to every write. Commands also call `check_output` before they start
their work, with the files that they read.
"""

import os
import re
from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from detcli.errors import UserError

PathLike = str | os.PathLike[str]
MAKER = "detcli"  # the program that a picture's metadata names
SIGNATURE_BYTES = 512


class Output(Enum):
    """The files that the user can name for a command to write, each by how it begins."""

    RESULTS = rb'\[(\]$|\{"image_id":[^ ,]*,"category_id":)'
    REPORT = rb"\s*<!doctype html>.*<title>detcli report"
    EXPORT = rb"\x08.\x12\x06detcli"
    DETECTIONS = rb"file,page,frame,seconds,track,label,score,"
    PICTURE = rb"(\xff\xd8|\x89PNG).*[\0]detcli"

    @staticmethod
    def of(content: bytes) -> "Output | None":
        """The kind of a file with this content, if it is one of these."""
        start = content[:SIGNATURE_BYTES]
        return next((kind for kind in Output if re.match(kind.value, start, re.DOTALL)), None)


def check_output(path: PathLike, kind: Output | None, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a `path` at which writing would destroy a file, or add an image to the `inputs`."""
    target = Path(path)
    if target.exists():
        if any(os.path.exists(file) and target.samefile(file) for file in inputs):
            raise UserError(f"{path} is an input. Choose another file to write to.")
        if not _replaceable(target, kind):
            raise UserError(
                f"{path} exists, and is no earlier output of this command. Choose another name, "
                "or delete it first."
            )
    elif kind is Output.PICTURE:
        folders = {os.path.dirname(file) for file in inputs if file}
        if target.parent.resolve() in {Path(folder).resolve() for folder in folders}:
            raise UserError(f"{path} would become an image of the dataset. Choose another folder.")


def _replaceable(target: Path, kind: Output | None) -> bool:
    if not target.is_file():
        return False
    with target.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    return not start or (kind is not None and Output.of(start) is kind)
