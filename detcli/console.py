"""Notes and progress bars. Both go to standard error; `logging` sets how much is said."""

import logging
import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("detcli")
# Invisible parts of ordinary words: a soft hyphen, word breaks, joiners and direction marks.
SPELLING = "\u00ad\u061c\u200b\u200c\u200d\u200e\u200f\u2060"


def printable(text: str) -> str:
    """Spell out control characters, so that a class or file name cannot drive the terminal."""
    return "".join(c if _harmless(c) else ascii(c)[1:-1] for c in text)


def _harmless(character: str) -> bool:
    if character.isprintable() or character == "\n":
        return True
    return character in SPELLING or unicodedata.category(character) == "Zs"  # any kind of space


def progress(items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """A progress bar that shows only on a terminal, and only for work that takes a while."""
    hidden = not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO))
    return tqdm(items, leave=False, delay=0.5, dynamic_ncols=True, disable=hidden, **options)


def command_line(*words: object) -> str:
    """A command to paste into this system's shell. Windows' shells share only double quotes."""
    texts = list(map(str, words))
    if sys.platform != "win32":
        return shlex.join(texts)
    return " ".join(text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"' for text in texts)


def plural(count: int, noun: str) -> str:
    """Such as "1 epoch" or "2 epochs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    """A time span in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable(record.getMessage()), file=sys.stderr)


log.addHandler(_AboveBars())
log.setLevel(log.level or logging.INFO)
log.propagate = False
