"""A CSV file as people and spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rscount.errors import LabelError, reason
from rscount.imagery.pixels import Floats
from rscount.vector.text_files import read_head, reading_text

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
"""How far down a header is looked for: a spreadsheet's title and notes take a few lines."""
_BATCH_ROWS = 65_536
"""Keeps the cells of a file of millions of points from being held all at once."""
_PLAIN_CHARACTERS = re.compile(r"[0-9.eE+-]*")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class CsvTable:
    """A run of a file's rows."""

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Each row that has anything in it, with its line number."""
    delimiter: str
    decimal_marks: set[str]
    """The marks that the file has so far shown to be decimal. Its sheets share this."""

    def column(self, names: Collection[str]) -> list[str] | None:
        name = next((name for name in names if name in self.header), None)
        if name is None:
            return None
        if self.header.count(name) > 1:
            raise LabelError(f"{self.path} has two columns called {name}. Remove or rename one.")
        index = self.header.index(name)
        return [cells[index] for _, cells in self.rows]

    def numbers(self, names: Collection[str]) -> Floats:
        """Rows × columns. A row in which all of them are empty is NaN."""
        columns = [self.column([name]) or [] for name in names]
        is_plain = all(_PLAIN_CHARACTERS.fullmatch("".join(cells)) for cells in columns)
        if is_plain and self.delimiter != ";" and "," not in self.decimal_marks:
            with suppress(ValueError):  # The slow way below names the cell.
                return np.array(columns, float).T
        marks = {mark for cells in columns for cell in cells for mark in ".," if mark in cell}
        # A mark is surely decimal once some number cannot be read as thousands with it.
        sure = {
            mark
            for mark in marks
            if any(
                mark in c and not _MAYBE_GROUPED.fullmatch(c) for cells in columns for c in cells
            )
        }
        self.decimal_marks.update(sure)
        sure |= self.decimal_marks
        if self.delimiter != ";" and "," not in sure:
            sure.add(".")
        values = np.full((len(self.rows), len(columns)), np.nan)
        for row, ((line, _), *cells) in enumerate(zip(self.rows, *columns, strict=True)):
            if not any(cells):
                continue
            for col, (name, cell) in enumerate(zip(names, cells, strict=True)):
                where = f"{name} on line {line} of {self.path} is {cell!r}"
                if not _PLAIN_NUMBER.fullmatch(cell):
                    raise LabelError(f"{where}, not a plain number. Correct or remove that line.")
                if any(mark in cell for mark in marks - sure):
                    raise LabelError(
                        f"{where}, which could be decimals or thousands. "
                        "Save it comma-separated, with decimal points and no thousands separators."
                    )
                values[row, col] = float(cell.replace(",", "."))
        return values


def read_csv_tables(
    path: Path,
    rename: Callable[[str], str],
    is_header: Callable[[list[str]], bool],
) -> Iterator[CsvTable]:
    """The table below the first line that `is_header` accepts, once its cells are renamed.

    It comes as one sheet or more; as none if there is no such line.
    """
    try:
        with reading_text(path), path.open(encoding="utf-8-sig") as stream:
            for delimiter in _DELIMITERS:
                stream.seek(0)
                reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
                for cells in islice(reader, _TITLE_LINES):
                    header = [rename(cell) for cell in cells]
                    if is_header(header):
                        rows = (
                            _fitted(path, header, reader.line_num, row)
                            for row in reader
                            if "".join(row).strip() and row != cells
                        )
                        empty = CsvTable(path, header, [], delimiter, set())
                        yield from _in_batches(empty, rows)
                        return
    except csv.Error as error:
        raise LabelError(f"Cannot read {path}: {reason(error)}. Save it again as CSV.") from error


def has_header(
    path: Path, rename: Callable[[str], str], is_header: Callable[[list[str]], bool]
) -> bool:
    """Whether `read_csv_tables` would find its header, from a glance that no content can fail."""
    lines = read_head(path).splitlines()[:_TITLE_LINES]
    rows = (re.split(f"[{_DELIMITERS}]", line) for line in lines)
    return any(is_header([rename(cell) for cell in cells]) for cells in rows)


def _in_batches(empty: CsvTable, rows: Iterator[tuple[int, list[str]]]) -> Iterator[CsvTable]:
    yield replace(empty, rows=list(islice(rows, _BATCH_ROWS)))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield replace(empty, rows=batch)


def _fitted(path: Path, header: list[str], line: int, row: list[str]) -> tuple[int, list[str]]:
    cells = [cell.strip() for cell in row]
    if any(cells[len(header) :]):
        raise LabelError(
            f"Line {line} of {path} has more cells than the header. If it has decimal commas, "
            "save it with semicolons between the cells, or with decimal points."
        )
    if "\n" in "".join(cells) and sum(map(bool, cells)) < len(header):
        raise LabelError(f"A quote is left open before line {line} of {path}. Close it.")
    return line, cells + [""] * (len(header) - len(cells))
