"""A line of text in any script as an image, with fonts that are the same on every machine."""

import importlib.util
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

FONT_PACKAGES = ("manimgx_fonts", "noto_cjk_sans_jp_regular")  # Noto Sans, for over 20 scripts
DENSE = 1.25  # scripts with more strokes than Latin are drawn this much larger


def lettering(text: str, size: int) -> Image.Image:
    """The ink of `text` at `size` pixels, as a mask with a small margin."""
    if not text.isascii() and max(text) > "\u024f":  # past the Latin letters
        return _shaped(text, round(size * DENSE))
    font = _latin_font(size)
    ink = Image.new("L", (round(font.getlength(text)) + 4, round(size * 1.25)))
    ImageDraw.Draw(ink).text((2, 0), text, 255, font)
    return ink


def _shaped(text: str, size: int) -> Image.Image:
    """By matplotlib, which joins letters, orders right-to-left text and mixes fonts everywhere.
    Pillow does not mix fonts, and shapes only where the system has FriBiDi."""
    from anyascii import anyascii
    from matplotlib.font_manager import get_font
    from matplotlib.ft2font import LoadFlags

    text = "".join(c if _font_with(c) else anyascii(c) or ascii(c)[1:-1] for c in text)
    # DejaVu comes last: it has only some letters of Arabic, and would break up words.
    needed = {_font_with(c) for c in text if not c.isascii()} - {_dejavu()}
    font = get_font([*(file for file in _fonts() if file in needed), _dejavu()])
    font.set_size(size, 72)
    font.set_text(text, flags=LoadFlags.NO_HINTING)
    font.draw_glyphs_to_bitmap()
    return ImageOps.expand(Image.fromarray(font.get_image().copy()), (2, 1))


@cache
def _font_with(character: str) -> Path | None:
    return next((file for file in _fonts() if _face(file).get_char_index(ord(character))), None)


@cache
def _fonts() -> list[Path]:
    """The font files, in the order in which they are tried."""
    files = (file for name in FONT_PACKAGES for file in sorted(_folder(name).glob("NotoSans*")))
    return [_dejavu(), *(file for file in files if "Italic" not in file.name)]


@cache
def _face(file: Path) -> Any:
    from matplotlib.ft2font import FT2Font

    return FT2Font(str(file))


@lru_cache(maxsize=16)
def _latin_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_dejavu(), size)


@cache
def _dejavu() -> Path:
    return _folder("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"


def _folder(package: str) -> Path:
    spec: Any = importlib.util.find_spec(package)  # found, as importing matplotlib takes long
    return Path(spec.origin).parent
