"""Naming the files of an output folder, so that none is ever overwritten."""

import re
from pathlib import Path
from typing import IO

from detcli.files import FreeNames
from detcli.inference.detections import Prediction
from detcli.inference.video import Video

LONGEST_STEM = 200  # bytes; most file systems take 255 for a whole name
DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # Windows' own names


class Shelf:
    """A folder in which a name that is in use gets a number."""

    def __init__(self, path: Path) -> None:
        self.path, self.names = path, FreeNames(entry.name for entry in path.iterdir())
        self.listed: list[str] = []  # the names to tell the user

    def new_file(self, stem: str, suffix: str, listed: bool = False) -> Path:
        """An empty file."""
        file = self.names.create(self.path / stem, lambda path: path.touch(exist_ok=False), suffix)
        if listed:
            self.listed.append(file.name)
        return file

    def open(self, stem: str, suffix: str) -> IO[bytes]:
        """A new file, which is listed, to write to."""
        return self.new_file(stem, suffix, listed=True).open("wb")

    def new_folder(self, name: str) -> Path:
        """An empty folder, which is listed."""
        folder = self.names.create(self.path / name, Path.mkdir)
        self.listed.append(f"{folder.name}/")
        return folder


def source_stem(prediction: Prediction) -> str:
    """What the outputs of its file are named after. A stream's are named after its host."""
    file = str(prediction.file)
    if isinstance(prediction.source, Video) and prediction.source.is_url:
        return safe_name(re.split("[/?#]", file.partition("://")[2])[0].replace(":", "-"))
    return _shortened(Path(file).stem)


def image_stem(prediction: Prediction) -> str:
    """`source_stem`, with the page or the frame."""
    stem = source_stem(prediction)
    if prediction.frame:
        return f"{stem}-frame-{prediction.frame.number:06d}"
    return stem if prediction.page is None else f"{stem}-page-{prediction.page}"


def image_suffix(prediction: Prediction) -> str:
    """PNG for what was cut from or drawn on a PNG, and otherwise JPEG."""
    return ".png" if str(prediction.file).lower().endswith(".png") else ".jpg"


def safe_name(text: str) -> str:
    """Any text as the name of one visible file or folder, on any system."""
    name = _shortened(re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", text)).strip(". ") or "_"
    return f"_{name}" if DEVICES.match(name) else name


def as_text(name: str) -> str:
    """A file name need not be valid Unicode, and JSON must be."""
    return name.encode(errors="replace").decode()


def _shortened(name: str) -> str:
    return name.encode(errors="replace").replace(b"?", b"_")[:LONGEST_STEM].decode(errors="ignore")
