import csv
import itertools
import zipfile

import pytest
from openpyxl import load_workbook

from hf_semisup import InputError
from hf_semisup.experiments.blind_sheet import sign_test, tally, write_sheet

TRICKS = ["=1+1", "+SUM(A1)", "-2", "@x", "007", "1/2", "#N/A", 'a,"b";c']


@pytest.fixture
def sheet(tmp_path):
    sources = [f"{TRICKS[n % len(TRICKS)]}" for n in range(300)]
    systems = {
        "ours": [f"=good {n}" for n in range(300)],
        "theirs": [f"{'bad' if n % 2 else '=good'} {n}" for n in range(300)],
    }
    return lambda: write_sheet(tmp_path, sources, ["bell\x07"] * 300, systems)


def filled(path):
    """The good output wins 60 rows and loses 25. Ten are ties, and five are left."""
    header, *rows = map(list, load_workbook(path).active.values)
    for number, row in enumerate(rows):
        good, bad = "AB" if "good" in row[3] else "BA"
        row[5] = good if number < 60 else bad.lower() if number < 85 else " Tie" if number < 95 else ""
    return [header, *rows]


def test_the_sheet_is_blind_shuffled_and_all_text(sheet):
    path = sheet()
    _, *rows = load_workbook(path).active.values
    numbers = [int(row[3].split()[1]) for row in rows]
    assert len(set(numbers)) == 100 and numbers != sorted(numbers) and all(number % 2 for number in numbers)
    assert [row[1] for row in rows] == [TRICKS[number % len(TRICKS)] for number in numbers]
    assert sum("good" in row[3] for row in rows) == 50
    with zipfile.ZipFile(path) as packed:
        contents = b"".join(map(packed.read, packed.namelist()))
    assert b"<f>" not in contents and b"theirs" not in contents


def test_a_filled_sheet_is_tallied_and_never_overwritten(sheet, tmp_path):
    path = sheet()
    book = load_workbook(path)
    for number, row in enumerate(filled(path), 1):
        book.active.cell(number, 6, row[5])
    book.active.insert_rows(1)
    book.active["A1"] = "Judged on Monday"
    book.save(path)
    found = tally(sheet(), tmp_path)
    assert (found.wins, found.ties, found.blank) == ({"ours": 60, "theirs": 25}, 10, 5)
    assert f"p = {sign_test(60, 25):.3g}" in str(found)


def test_a_row_far_down_counts_and_too_many_rows_are_refused(sheet, tmp_path, monkeypatch):
    first = filled(path := sheet())[1]
    book = load_workbook(path)
    book.active.delete_rows(2)
    for column, value in enumerate(first, 1):
        book.active.cell(20_000, column, value)
    book.save(path)
    assert tally(path, tmp_path).wins == {"ours": 1, "theirs": 0}
    monkeypatch.setattr("hf_semisup.experiments.blind_sheet._MAX_ROWS", 100)
    with pytest.raises(InputError, match="over 100 filled rows"):
        tally(path, tmp_path)


@pytest.mark.parametrize(("separator", "name"), [(",", "a.csv"), (";", "a.CSV"), ("\t", "a.txt")])
def test_the_sheet_may_come_back_as_text_in_any_order(sheet, tmp_path, separator, name):
    header, *rows = filled(sheet())
    with (tmp_path / name).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["Title"], [], list(map(str.upper, header)), *rows[::-1], []])
    assert tally(tmp_path / name, tmp_path).wins == {"ours": 60, "theirs": 25}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [*rows, rows[1]], "twice"),
        (lambda rows: [*rows, ["s0-1", *rows[1][1:]]], "in no sheet"),
        (lambda rows: [rows[0], [*rows[1][:5], "A?"]], "says 'a\\?'"),
        (lambda rows: [rows[0], rows[-1]], "is judged"),
        (lambda rows: rows[1:], "header with id and better"),
    ],
)
def test_a_doubtful_sheet_is_refused(sheet, tmp_path, change, message):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(change(filled(sheet())))
    with pytest.raises(InputError, match=message):
        tally(tmp_path / "a.csv", tmp_path)


def test_the_sign_test_is_the_share_of_coin_tosses_as_uneven():
    for total in range(9):
        for wins in range(total + 1):
            tosses = itertools.product((-1, 1), repeat=total)
            as_uneven = sum(abs(sum(toss)) >= abs(2 * wins - total) for toss in tosses)
            assert sign_test(wins, total - wins) == as_uneven / 2**total
