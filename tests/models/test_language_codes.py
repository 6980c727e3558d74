"""Any spelling of a language finds its text."""

import pytest

from hf_semisup.corpus.columns import find_columns, text_column
from hf_semisup.corpus.locating import with_ending


@pytest.mark.parametrize(
    ("language", "names"),
    [
        ("swe_Latn", ("da", "sv")),
        ("sv", ("dan_Latn", "swe_Latn")),
        ("ger", ("nl", "de-DE")),
        ("zh-TW", ("zho_Hans", "zho_Hant")),
        ("zho_Hant", ("zh-CN", "zh-TW")),
        ("ps", ("fa", "pbt_Arab")),
        ("nob_Latn", ("nn", "no")),
        ("isl", ("Irish", "Icelandic")),
    ],
)
def test_a_code_finds_its_column_and_its_file(language, names, tmp_path):
    assert find_columns((*names, "eng_Latn"), (language, "en")) == (1, 2)
    for name in names:
        (tmp_path / f"dev.{name}").touch()
        (tmp_path / f"dev.{name}.2").touch()
    found = [with_ending(tmp_path / "dev", f"{language}{number}") for number in ("", ".2", ".3")]
    assert found == [tmp_path / f"dev.{names[1]}", tmp_path / f"dev.{names[1]}.2", None]


def test_row_numbers_and_another_variety_are_not_taken_for_the_language(tmp_path):
    assert [text_column(("id", "no", "text"), language) for language in ("ms", "nb")] == [2, 2]
    for name in ("train.pt", "train.pt-BR", "mono.pt"):
        (tmp_path / name).touch()
    assert with_ending(tmp_path / "mono", "pt-BR") is None
