"""MOTChallenge: one `gt/gt.txt` per sequence, rows of `frame,id,x,y,w,h,consider,class,visibility`.

Boxes are taken as written, as the benchmark's scorer and CVAT take them.
"""

import configparser
import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from detcli.data.formats.builder import Labels, Status, number
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.text_rows import has_row, number_rows
from detcli.data.images import SUFFIXES
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of, name_of, stem_of, suffix_of, walk
from detcli.errors import UserError
from detcli.files import read_lines

NAME = "mot"
CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non motorized vehicle"),
    *("static person", "distractor", "occluder", "occluder on the ground", "occluder full"),
    *("reflection", "crowd"),
)
# The benchmark counts no detection on these. The other classes, such as cars, are background.
DISTRACTORS = {"person on vehicle", "static person", "distractor", "reflection", "crowd"}
MOT20_DISTRACTORS = DISTRACTORS | {"non motorized vehicle"}
FORM = "frame,id,x,y,width,height,consider,class,visibility,z"
_ROW = re.compile(r" *\d[+.\deE]*( *[,;\t] *[-+.\deE]+){5}")


def find(tree: Tree) -> list[str]:
    """The files called `gt.txt` that hold rows of numbers."""
    files = [file for file in tree.files(".txt") if name_of(file).lower() == "gt.txt"]
    return [file for file in files if has_row(file, _ROW)]


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read each sequence's frames as images. Track ids are not kept."""
    names = {file: _class_names(file) for file in files}
    listing = Listing(tree, problems, (name for file in files for name in names[file]))
    videos = set()
    for file in files:
        sequence = re.sub("(?i)/gt$", "", folder_of(file))
        video = re.sub(r"(/MOT17-\d+)-(DPM|FRCNN|SDP)$", r"\1", sequence)
        if video in videos:
            problems.add("repeated sequences", file, "MOT17 holds each video three times; left out")
            continue
        videos.add(video)
        _add_sequence(listing, file, sequence, _objects(file, sequence, names[file], problems))
    return listing.labels()


def _class_names(file: str) -> list[str]:
    """CVAT's `labels.txt`, if there is one."""
    path = f"{folder_of(file)}/labels.txt"
    return read_lines(path) if os.path.isfile(path) else []


def _objects(
    file: str, sequence: str, names: list[str], problems: Problems
) -> dict[int, list[Object]]:
    """The objects of each frame that has a row."""
    distractors = MOT20_DISTRACTORS if name_of(sequence).startswith("MOT20") else DISTRACTORS
    frames: dict[int, list[Object]] = {}
    assumed = set()
    for place, row in number_rows(file, FORM, fewest=6):
        frame, _, x, y, width, height = row[:6]
        box, considered = (x, y, x + width, y + height), row[6:7] != [0]
        label, objects = _label(row, names, place), frames.setdefault(int(frame), [])
        if names or label == "pedestrian":
            objects.append(Object(label, box, difficult=not considered))
        elif considered:
            objects.append(Object(label, box))
            assumed.add(label)
        elif label in distractors:
            objects.append(Object(None, box))
    if assumed:
        found = ", ".join(sorted(assumed))
        problems.add("no class names", file, f"no labels.txt beside it; took MOT's names: {found}")
    return frames


def _label(row: list[float], names: list[str], place: str) -> str:
    classes = names or CLASSES
    # MOT15 has no classes: its last three values are a place in the world, or -1.
    in_world = len(row) == 10 and row[9] != -1 and not names
    index = 1.0 if len(row) < 8 or row[7] == -1 or in_world else row[7]
    if not (index.is_integer() and 1 <= index <= len(classes)):
        raise UserError(
            f"{place}: the class is {index:g}, but the classes are numbered 1 to {len(classes)}. "
            "List your own, one in each line, in a labels.txt beside this file."
        )
    return classes[int(index) - 1]


def _add_sequence(
    listing: Listing, source: str, sequence: str, frames: dict[int, list[Object]]
) -> None:
    tree, info = listing.tree, f"{sequence}/seqinfo.ini"
    settings = _settings(info)
    width, height = (number(settings.get(key, "0"), info, key) for key in ("imwidth", "imheight"))
    images = _by_frame(_images(tree, sequence, settings.get("imdir", "img1")), frames)
    for frame in sorted(images.keys() | frames.keys()):
        file = images.get(frame, "")
        name = f"{name_of(sequence)}/{name_of(file) or f'{frame:06d}.jpg'}"
        status = Status.LABELLED if frame in frames else Status.NO_FILE
        objects = frames.get(frame, [])
        listing.add(name, source, tree.split_of(source), objects, (width, height), file, status)


def _settings(file: str) -> dict[str, str]:
    """The keys of a `seqinfo.ini`, in lower case."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_file(read_lines(file) if os.path.isfile(file) else [], name_of(file))
    except configparser.Error as error:
        raise UserError(f"{file}: not valid INI: {' '.join(str(error).split())}") from None
    return {key: value for section in parser.values() for key, value in section.items()}


def _images(tree: Tree, sequence: str, stated: str) -> list[str]:
    """A sequence's images: those in the folder that it states, or else in its only one."""
    root = sequence
    if tree.images_given:
        own = tree.images_given / name_of(sequence)
        root = Path(own if own.is_dir() else tree.images_given).as_posix()
    folders = defaultdict(list)
    for file in walk(root):
        if suffix_of(file) in SUFFIXES:
            folders[folder_of(file)].append(file)
    if f"{root}/{stated}" in folders:
        return folders[f"{root}/{stated}"]
    if len(folders) > 1:
        raise UserError(f"{root}: has no folder '{stated}'. Name the frames' folder with --images.")
    return next(iter(folders.values()), [])


def _by_frame(images: list[str], frames: Collection[int]) -> dict[int, str]:
    """The images by the number that ends their names; if that is no frame number, in order."""
    endings = {file: re.search(r"\d{1,18}$", stem_of(file)) for file in images}
    numbered = {int(ending[0]): file for file, ending in endings.items() if ending}
    if 0 in numbered and 0 not in frames:  # frames count from 1, and CVAT's file names from 0
        numbered = {frame + 1: file for frame, file in numbered.items()}
    is_plain = all(re.fullmatch(r"(?i)(frame_?)?\d+", stem_of(file)) for file in images)
    if is_plain or (len(numbered) == len(images) and numbered.keys() >= set(frames)):
        return numbered
    return dict(enumerate(images, start=1))
