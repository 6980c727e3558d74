"""A sheet on which a person judges two systems without knowing which is which, and its tally."""

import hashlib
import json
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font
from openpyxl.worksheet.datavalidation import DataValidation

from hf_semisup.corpus.spreadsheet import named_cells
from hf_semisup.errors import InputError
from hf_semisup.files import read_json, write_json

ROWS = 100
KEY_NAME = "blind-key.json"

_COLUMN_WIDTHS = {"id": 14, "source": 45, "reference": 45, "A": 45, "B": 45, "better": 10}
_READ = ("id", "better")
_TIES = {"tie", "=", "same", "equal", "both", "neither"}
_MAX_ROWS = 10_000


def _workbook(rows: list[list[str]]) -> Workbook:
    book = Workbook()
    sheet = book.active
    for number, row in enumerate([list(_COLUMN_WIDTHS), *rows], 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
            # Or a sentence that starts with = would be a formula, now or once it is edited.
            cell.data_type, cell.number_format = "s", "@"
            cell.alignment, cell.font = Alignment(wrap_text=True, vertical="top"), Font(bold=number == 1)
    for letter, width in zip("ABCDEF", _COLUMN_WIDTHS.values(), strict=True):
        sheet.column_dimensions[letter].width = width
    sheet.freeze_panes = "A2"
    choices = DataValidation("list", '"A,B,tie"', showInputMessage=True, prompt="Which is better: A, B or tie?")
    choices.add(f"F2:F{len(rows) + 1}")
    sheet.add_data_validation(choices)
    return book


def write_sheet(folder: Path, sources: list[str], references: list[str], systems: dict[str, list[str]]) -> Path:
    """Up to `ROWS` sentences on which the two systems differ. An earlier sheet may be filled, so it stays."""
    systems = dict(sorted(systems.items()))
    first, second = systems.values()
    differing = [index for index in range(len(sources)) if first[index] != second[index]]
    digest = hashlib.sha256(json.dumps([sources, systems]).encode()).hexdigest()
    generator, tag = random.Random(digest), digest[:6]
    chosen = generator.sample(differing, min(ROWS, len(differing)))
    orders = [list(systems)[:: 1 if number % 2 else -1] for number in range(len(chosen))]  # each is A half the time
    generator.shuffle(orders)
    key = {f"s{tag}-{number}": order for number, order in enumerate(orders, 1)}
    write_json(folder / KEY_NAME, (read_json(folder / KEY_NAME) if (folder / KEY_NAME).exists() else {}) | key)
    path = folder / f"blind-sheet-{tag}.xlsx"
    if not path.exists():
        rows = [
            [row_id, sources[index], references[index], *(systems[name][index] for name in order), ""]
            for (row_id, order), index in zip(key.items(), chosen, strict=True)
        ]
        _workbook(rows).save(path)
    return path


def _columns(cells: Sequence[str]) -> tuple[int, ...] | None:
    names = [cell.strip().casefold() for cell in cells]
    return tuple(map(names.index, _READ)) if set(_READ) <= set(names) else None


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p of so uneven a split between equally good systems."""
    total = wins + losses
    return min(2 * sum(math.comb(total, count) for count in range(min(wins, losses) + 1)) / 2**total, 1.0)


@dataclass(frozen=True)
class Judgements:
    """The counts of a filled sheet."""

    wins: dict[str, int]  # by system
    ties: int
    blank: int

    @property
    def p_value(self) -> float:
        return sign_test(*self.wins.values())

    def __str__(self) -> str:
        lines = [f"{name} is better: {count}" for name, count in self.wins.items()]
        lines += [f"Ties: {self.ties}", f"Not judged: {self.blank}"]
        return "\n".join([*lines, f"Sign test, two-sided and without the ties: p = {self.p_value:.3g}"])


def tally(path: Path, folder: Path, encoding: str = "utf-8") -> Judgements:
    """`path` is a filled sheet of the comparison in `folder`, as XLSX, CSV or TSV, with its rows in any order."""
    if not (folder / KEY_NAME).exists():
        raise InputError(f"{folder} has no {KEY_NAME}. Give the output_dir of the comparison that wrote the sheet.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that cannot be read. Save it as XLSX or CSV.")
    key = read_json(folder / KEY_NAME)
    cells = list(islice(named_cells(path, encoding, _columns, _READ), _MAX_ROWS))
    if len(cells) == _MAX_ROWS:  # the header is a row too
        raise InputError(f"{path} has over {_MAX_ROWS:,} filled rows. Tally one sheet at a time.")
    verdicts: dict[str, str] = {}
    for row_id, verdict in ((row_id.casefold(), verdict.casefold()) for row_id, verdict in cells):
        if not verdict and row_id not in key:  # an empty row, or a remark
            continue
        if row_id not in key:
            raise InputError(f"{path} has a row with the id {row_id!r}, which is in no sheet of {folder}.")
        if row_id in verdicts:
            raise InputError(f"{path} has the row {row_id} twice. Tally one person's sheet at a time.")
        if verdict not in ("a", "b", "", *_TIES):
            raise InputError(f"In {path}, the row {row_id} says {verdict!r}. Write A, B or tie, or leave it empty.")
        verdicts[row_id] = verdict
    if not any(verdicts.values()):
        raise InputError(f"No row of {path} is judged. Write A, B or tie in the column 'better'.")
    if len(pairs := {tuple(sorted(key[row_id])) for row_id in verdicts}) > 1:
        raise InputError(f"{path} mixes the sheets of different systems. Tally one sheet at a time.")
    wins = Counter(key[row_id][verdict == "b"] for row_id, verdict in verdicts.items() if verdict in ("a", "b"))
    said = Counter(verdicts.values())
    return Judgements({name: wins[name] for name in pairs.pop()}, sum(said[tie] for tie in _TIES), said[""])
