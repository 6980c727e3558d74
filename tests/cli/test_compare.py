import json
import runpy
import sys
from html.parser import HTMLParser

import pytest
import sacrebleu
from openpyxl import load_workbook

from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH
from hf_semisup.methods import METHODS
from tests.tiny import ROOT, cli, lines

SCRIPT = '<script>alert("x")</script> & <b>老师</b>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture
def command(corpus, tmp_path):
    sentences = [f"The cook {SCRIPT}", *lines(corpus / "mono.en")]
    (tmp_path / "mono.en").write_text("\n".join(sentences), encoding="utf-8")
    files = ["--train", corpus / "train", "--dev", corpus / "dev", "--target_monolingual", tmp_path / "mono.en"]
    small = ["--max_steps", 2, "--per_device_train_batch_size", 4, "--generation_max_length", 24, "--bf16", "false"]
    small += ["--filter_text", "false"]  # so that the markup reaches the report
    return ["compare", "--source_lang", "zh", "--target_lang", "en", *files, *small, "--output_dir", tmp_path / "out"]


@pytest.mark.charts
def test_every_method_runs_from_one_start_and_a_second_call_resumes(command, trained, tmp_path):
    status, table, errors = cli(*command, "--warm_start", trained)
    assert status == 0, errors
    out = tmp_path / "out"
    verdict = json.loads((out / "comparison.json").read_text())
    assert set(verdict["train"]) == set(METHODS)
    assert {train["steps"] for train in verdict["train"].values()} == {2}
    results = [json.loads((out / method / "results.json").read_text()) for method in METHODS]
    assert all(one["before"]["dev"] == results[0]["before"]["dev"] for one in results)
    autoencoder = verdict["dev"]["en-zh"]["systems"]["autoencoder"]["bleu"]
    assert autoencoder["score"] == pytest.approx(results[1]["after"]["dev"]["en-zh"]["bleu"])
    assert set(autoencoder["p_values"]) == {"supervised", "back-translation"}
    assert "against back-translation" in table

    for report in (out / "report.html", out / "autoencoder/report.html"):
        page = Page(report)
        assert f"The cook {SCRIPT}" in page.text
        assert not {"script", "b", "link"} & page.tags
        assert len(page.links) == 3 and all(link.startswith("data:image/svg+xml") for link in page.links)

    (out / "self-training/results.json").unlink()  # as if it had been killed at its very end
    finished = (out / "autoencoder/results.json").stat().st_mtime_ns
    assert cli(*command, "--warm_start", trained)[0] == 0
    assert (out / "autoencoder/results.json").stat().st_mtime_ns == finished
    assert json.loads((out / "self-training/results.json").read_text())["train"]["resumed_from_step"] == 2
    assert json.loads((out / "comparison.json").read_text())["dev"] == verdict["dev"]

    status, _, errors = cli(*command, "--warm_start", trained, "--max_steps", 3)
    assert status == 2 and "max_steps=2, not 3" in errors


def test_values_of_an_option_run_side_by_side_after_a_new_warm_start(command, tmp_path):
    new = ["--width", 16, "--encoder_layers", 1, "--decoder_layers", 1, "--warm_steps", 3, "--jobs", 2]
    status, _, errors = cli(*command, *new, "--method", "autoencoder", "--target_weight", 2, "--vary", "k=2")
    assert status == 0, errors
    names = ("warm-start", "supervised", "back-translation", "autoencoder_k=2")
    results = [json.loads((tmp_path / "out" / name / "results.json").read_text()) for name in names]
    assert [one["train"]["steps"] for one in results] == [3, 2, 2, 2]
    assert [one["options"]["target_weight"] for one in results] == [0, 0, 1, 2]
    assert [one["options"]["k"] for one in results[2:]] == [1, 2]


@pytest.mark.parametrize("variation", ["k", "k=0", "colour=red", "max_steps=1,2", "train=x"])
def test_a_bad_variation_is_refused_before_any_training(command, tmp_path, variation):
    assert cli(*command, "--vary", variation)[0] == 2
    assert not (tmp_path / "out").exists()


def test_a_language_model_and_a_blind_sheet_can_be_added_afterwards(command, trained, corpus, tmp_path):
    out = tmp_path / "out"
    command += ["--warm_start", trained, "--method", "supervised", "--eval_strategy", "no", "--lowercase"]
    command += ["--generation_num_beams", 1]  # so that reranked beams differ
    assert "two of" in cli(*command, "--blind_sheet", "supervised", "supervised + LM")[2] and not out.exists()
    assert cli(*command)[0] == 0
    assert cli("train-lm", corpus / "train.en", tmp_path / "lm", "--max_steps", 2)[0] == 0
    extras = ["--language_model", tmp_path / "lm", "--blind_sheet", "supervised", "supervised + LM"]
    status, table, errors = cli(*command, *extras)
    assert status == 0 and "against supervised + LM" in table, errors
    found = json.loads((out / "comparison.json").read_text())["dev"]["zh-en"]
    outputs = {name: lines(out / f"supervised/translations/dev.zh-en{name}.txt") for name in ("", ".lm")}
    expected = sacrebleu.corpus_bleu(outputs[".lm"], [lines(corpus / "dev.en")], lowercase=True).score
    assert found["systems"]["supervised + LM"]["bleu"]["score"] == pytest.approx(expected)
    plain = json.loads((out / "supervised/results.json").read_text())["after"]["dev"]["zh-en"]
    assert found["bleu_signature"] == plain["bleu_signature"] and "case:lc" in plain["bleu_signature"]

    [sheet] = out.glob("blind-sheet-*.xlsx")
    book = load_workbook(sheet)
    rows = list(book.active.iter_rows(min_row=2))
    for _, source, _, first, _, better in rows:
        better.value = "A" if first.value == outputs[".lm"][lines(corpus / "dev.zh").index(source.value)] else "B"
    book.save(sheet)
    assert f"supervised + LM is better: {len(rows)}\n" in cli("compare", "--output_dir", out, "--tally", sheet)[1]


def test_the_czech_recipe_runs_its_study(tmp_path, monkeypatch, capsys):
    sizes = {"train": 24, "dev": 4, "test": 4, "mono.en": 8, "mono.cs": 72}
    ENGLISH_CZECH.write_corpus(tmp_path / "data", sizes)
    monkeypatch.setattr("hf_semisup.experiments.study.usable_cores", lambda: 1)
    monkeypatch.setattr("hf_semisup.experiments.language_model._STEPS_PER_ROOT", 0.1)
    small = [
        "--width",
        16,
        "--encoder_layers",
        1,
        "--decoder_layers",
        1,
        "--generation_max_length",
        6,
        "--max_steps",
        1,
    ]
    arguments = ["recipe", "--study", "--data", tmp_path / "data", "--output_dir", tmp_path / "out", *small]
    monkeypatch.setattr(sys, "argv", [*map(str, arguments), "--bf16", "false"])
    runpy.run_path(ROOT / "recipes/train_en_cs.py", run_name="__main__")
    summary = capsys.readouterr().out.partition("The study: test, en-cs")[2]
    assert summary.count("concatenated") == summary.count("weighted apart") == 2
    results = json.loads(
        (tmp_path / "out/reverse-self-training_backoff=lemma_target_weight=3.0/results.json").read_text()
    )
    assert results["train"]["supervised_steps"] == 0  # the warm start has practised
    assert results["coverage"]["test"]["en-cs"]["unseen"] and "source_monolingual" not in results["data"]
