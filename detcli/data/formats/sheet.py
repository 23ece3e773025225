"""CSV as spreadsheets save it: any separator, title rows, empty rows and columns, any numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from detcli import limits
from detcli.data.formats.builder import number
from detcli.data.formats.glance import head
from detcli.errors import UserError
from detcli.files import read_text

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 50
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Sheet(NamedTuple):
    """A table in a file. `columns` are in lower case, without spaces or punctuation."""

    file: str
    separator: str
    columns: list[str]
    first_line: int  # of its rows
    has_header: bool = True

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each row's place and its cells, one per column. Empty rows and headers are left out."""
        reader = _reader(read_text(self.file, limits.TEXT_BYTES), self.separator)
        count, header, line = len(self.columns), None, 0
        try:
            for cells in reader:
                place, line = f"{self.file}, line {line + 1}", reader.line_num
                cells = [cell.strip() for cell in cells]
                if line < self.first_line:
                    header = cells
                elif any(cells[count:]):
                    raise UserError(
                        f"{place}: more cells than columns. Put quotes around a name or a number "
                        f"that holds '{self.separator}'."
                    )
                elif any(cells) and cells != header:  # joined files repeat it
                    yield place, cells + [""] * (count - len(cells))
        except csv.Error as error:
            raise UserError(f"{self.file}, line {line + 1}: not valid CSV: {error}.") from None


def first_rows(file: str) -> list[tuple[int, str, list[str]]]:
    """The file's first rows as each separator would cut them: line, separator and cells."""
    text, rows = head(file), []
    for separator in SEPARATORS:
        reader = _reader(text, separator)
        for cells in islice(reader, MOST_TITLE_ROWS):
            rows.append((reader.line_num, separator, [cell.strip() for cell in cells]))
    return sorted(rows)


def find_sheet(file: str, is_header: Callable[[list[str]], object]) -> Sheet | None:
    """The table under the first row whose column names pass `is_header`."""
    for line, separator, cells in first_rows(file):
        columns = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in cells]
        if is_header(columns):
            while not columns[-1]:
                columns.pop()
            return Sheet(file, separator, columns, line + 1)
    return None


def _reader(text: str, separator: str) -> "Reader":
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


class Numbers:
    """Reads a sheet's numbers. `1,234` is a fraction only if the other cells bear that out."""

    def __init__(self, sheet: Sheet) -> None:
        self._decimal_marks = {"."} if sheet.separator == "," else set()
        self._doubts: dict[str, tuple[str, str]] = {}
        self._has_other = False

    def read(self, cell: str, place: str, what: str) -> float:
        """A cell's value, with a point or a comma as the decimal mark."""
        value = number(cell, place, what)
        mark = "," if "," in cell else "."
        if mark in cell and _GROUPED.fullmatch(cell):
            self._doubts.setdefault(mark, (place, cell))
        else:
            self._has_other = True
            if mark in cell:
                self._decimal_marks.add(mark)
        return value

    def check(self) -> None:
        """Call after the last row. A sheet whose every number has three decimals is in no doubt."""
        for mark, (place, cell) in self._doubts.items():
            if mark not in self._decimal_marks and self._has_other:
                raise UserError(
                    f"{place}: '{cell}' could be {cell.replace(mark, '')} or a fraction. "
                    "Save the numbers without a thousands separator, or with four decimals."
                )
