"""Which split a file or folder name stands for, if any."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# Words that say which part or version of a dataset this is, and nothing of its subject.
_NEUTRAL = re.compile(
    r"(image|img|photo|picture|frame|video|label|annotation|anno?|instance|obj|object|dataset|set"
    r"|split|subset|part|batch|fold|file|folder|list|sample|xml|txt|csv|json|jpe?g|png)s?|b?box(es)?"
    r"|data|dir|gt|det|detection|coco|voc|yolo|cvat|createml|via|labelme|dev|challenge|public"
    r"|private|easy|hard|small|mini|tiny|full|all|new|old|final|clean|fixed|aug|augmented|resized"
    r"|labell?ed|export|[a-z]"
)
_TRAINVAL = re.compile(r"train(ing)?[\W_]*(and[\W_]*)?val(id|idation)?(?![a-z])")


class Parsed(NamedTuple):
    word: str  # the name's last split word, or ""
    subject: frozenset[str]  # its words that are not neutral
    last: bool  # whether none of those follows the split word


@cache
def parse(name: str) -> Parsed:
    """A name's split word, and what stands around it."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]+", _TRAINVAL.sub("trainval", spaced))
    words = [word for word in words if not _NEUTRAL.fullmatch(word)]
    word = next((word for word in reversed(words) if word in _SPLIT_WORDS), "")
    return Parsed(word, frozenset(words) - {word}, words[-1:] == [word])


def split_named(name: str) -> str | None:
    """The split that a name ends in: val for `instances_val2017`, none for `test_tubes`."""
    word, _, last = parse(name)
    return _SPLIT_WORDS[word] if last else None


def by_word(names: Iterable[str]) -> dict[str, set[Parsed]]:
    """The names that have a split word, by that word."""
    found: dict[str, set[Parsed]] = {}
    for parsed in map(parse, names):
        if parsed.word:
            found.setdefault(parsed.word, set()).add(parsed)
    return found


def split_among(name: str, siblings: dict[str, set[Parsed]]) -> str | None:
    """The split that a name stands for, in the light of the names beside it.

    `blood_test` and `test_cats` are splits only beside the likes of `blood_train` and `train_cats`.
    """
    word, subject, last = parse(name)
    split = _SPLIT_WORDS.get(word)
    if not split or not subject or (last and split == "val" and word != "eval"):
        return split
    others = (o for key, own in siblings.items() if _SPLIT_WORDS[key] != split for o in own)
    is_plain = word in ("val", "validation")  # these seldom begin the name of a thing
    fits = any(is_plain or other.subject == subject or (last and other.last) for other in others)
    return split if fits else None
