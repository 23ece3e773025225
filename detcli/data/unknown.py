"""What to say of a dataset whose layout no reader knows."""

import re
from collections import Counter

from detcli.data.formats import READERS
from detcli.data.formats.glance import head
from detcli.data.images import SUFFIXES
from detcli.data.tree import IMAGE_LIKE, Tree, name_of, suffix_of

EXAMPLE = "filename,xmin,ymin,xmax,ymax,class\nphoto1.jpg,48,240,195,371,dog"
_TEXT = (".json", ".jsonl", ".ndjson", ".xml", ".csv", ".tsv", ".txt", ".odgt", ".yaml", ".yml")
_ABOUT = re.compile(r"(?i)readme|licen[sc]e|notes|classes\.txt")


def describe(tree: Tree) -> str:
    """The kinds and counts of files, a sample of each kind of text, and the simplest way out."""
    files = [file for file in tree.all_files() if "." in name_of(file)]
    counts = Counter(map(suffix_of, files))
    found = ", ".join(f"{count:,} {ending}" for ending, count in counts.most_common(8))
    lines = [f"Found: {found or 'no files with an ending'}."]
    for ending in [ending for ending, _ in counts.most_common() if ending in _TEXT][:3]:
        samples = (file for file in tree.files(ending)[:20] if not _ABOUT.match(name_of(file)))
        for file in samples:
            if sample := _sample(file):
                lines.append(f"  {file.removeprefix(f'{tree.root}/')} {sample}")
                break
    if unreadable := sorted({suffix_of(file) for file in files} & IMAGE_LIKE - SUFFIXES):
        lines.append(f"Images ending in {', '.join(unreadable)} cannot be read: save them as PNG.")
    return "\n".join(
        [
            *lines,
            f"These formats are read, with text in UTF-8: {', '.join(r.NAME for r in READERS)}.",
            "The simplest is a CSV file beside the images, with a row for each box, in pixels:",
            EXAMPLE,
        ]
    )


def _sample(file: str) -> str:
    text = head(file).strip()
    if text.startswith(("{", "[")) and (keys := re.findall(r'"([^"\\\n]{1,40})"\s*:', text)):
        return f"has the keys {', '.join(map(repr, list(dict.fromkeys(keys))[:12]))}"
    if text.startswith("<") and (tags := re.findall(r"<([A-Za-z_][\w.:-]{0,40})", text)):
        return f"has the tags {', '.join(list(dict.fromkeys(tags))[:12])}"
    return f"begins with {text.splitlines()[0][:120]!r}" if text else ""
