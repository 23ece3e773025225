"""Images that more than one label file lays claim to."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from detcli.data.formats.builder import Labels
from detcli.data.split_names import parse
from detcli.data.table import Problems
from detcli.data.tree import Tree, digest_of, name_of, stem_of
from detcli.errors import UserError


class Claim(NamedTuple):
    part: int
    row: int
    name: str
    file: str
    source: str


def settle_claims(tree: Tree, parts: list[Labels], problems: Problems) -> list[Labels]:
    """Take from an `all.json` only what the splits' own files lack, refuse two versions of one
    split, and keep a missing image from borrowing another's file."""
    sources = Counter(source for part in parts for source in part.table.sources)
    listings = {source for source, count in sources.items() if count > 1}  # of several images
    if listings and len(sources) > 1:
        parts = _without_repeats(tree, parts, listings, problems)
        _refuse_versions(parts, listings)
    _return_borrowed(tree, parts)
    return parts


def _claims(parts: list[Labels]) -> list[Claim]:
    return [
        Claim(part, row, *image)
        for part, (_, table, *_) in enumerate(parts)
        for row, image in enumerate(zip(table.names, table.files, table.sources))
    ]


def _without_repeats(
    tree: Tree, parts: list[Labels], listings: set[str], problems: Problems
) -> list[Labels]:
    """Each image stays in the narrowest file that has it: `val`, then `trainval`, then `all`."""
    wide = {source: 2 for source in listings if tree.split_of_labels(source) is None}
    wide |= {source: 1 for source in listings if parse(stem_of(source)).word == "trainval"}
    claims = _claims(parts) if wide else []
    if len({wide.get(claim.source, 0) for claim in claims}) < 2:
        return parts
    # Each split may have its own copies of the images, so namesakes are compared by content.
    namesakes = defaultdict(set)
    for claim in claims:
        namesakes[name_of(claim.file)].add(claim.file)
    narrowest: dict[str | bytes, int] = {}
    keeps, repeats = [np.ones(len(part.table), bool) for part in parts], Counter[str]()
    for claim in sorted(claims, key=lambda claim: wide.get(claim.source, 0)):
        has_namesake = claim.file and len(namesakes[name_of(claim.file)]) > 1
        image = digest_of(claim.file) if has_namesake else claim.file or claim.name
        if narrowest.setdefault(image, breadth := wide.get(claim.source, 0)) < breadth:
            keeps[claim.part][claim.row] = False
            repeats[claim.source] += 1
    for source, count in repeats.items():
        message = f"{count:,} of its images are in a split's own file, and are read from there"
        problems.add("labels that repeat a split", source, message)
    return [part.select_images(keep) for part, keep in zip(parts, keeps)]


def _refuse_versions(parts: list[Labels], listings: set[str]) -> None:
    owners: dict[tuple[str, str], str] = {}
    for split, table, *_ in parts:
        for file, source in zip(table.files, table.sources):
            other = owners.setdefault((split or "train", file), source)
            if file and other != source and (source in listings or other in listings):
                raise UserError(
                    f"{other} and {source} label the same images. Give the one that you mean."
                )


def _return_borrowed(tree: Tree, parts: list[Labels]) -> None:
    """A missing `train/1.jpg` must not borrow `val/1.jpg`: a file goes to the labels that fit best.

    The same labels listed in two splits are a real leak, and keep their file.
    """
    counts = Counter(file for part in parts for file in part.table.files if file)
    if len(counts) == counts.total():
        return
    rivals = defaultdict(list)
    for claim in _claims(parts):
        if counts[claim.file] > 1:
            fit = tree.fit(claim.file, claim.name, claim.source, parts[claim.part].split)[:2]
            rivals[claim.file].append((fit, claim))
    for claims in rivals.values():
        best, owner = max(claims, key=lambda rival: rival[0])
        for fit, claim in claims:
            if fit < best and (claim.name, claim.source) != (owner.name, owner.source):
                parts[claim.part].table.files[claim.row] = ""
