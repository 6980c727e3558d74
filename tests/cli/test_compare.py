import json
from html.parser import HTMLParser

import pytest

from hf_semisup.methods import METHODS
from tests.tiny import cli, lines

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
