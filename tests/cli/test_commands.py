import base64
import itertools
import json
import re
import sys

import pytest

from hf_semisup import SemiSupervisedTrainer, TrainingText
from hf_semisup.decoding.translation import translate
from tests.tiny import ROOT, Stock, cli, config, launch_two, lines, run, translate_exported

LANGUAGES = ["--source_lang", "zh", "--target_lang", "en"]


def test_translate_writes_a_line_for_each_line_in_order(translated, pair, dev, monkeypatch):
    monkeypatch.setattr("hf_semisup.cli.streams._CHARACTERS_SORTED_TOGETHER", 100)
    texts = [row["zh"] for row in dev]
    expected = [translate(pair.directions["forward"], [text])[0] for text in texts]
    assert translated("\ufeff" + "\r\n".join([texts[0], "", *texts[1:]])) == [expected[0], "", *expected[1:]]
    assert translated("") == []


def test_n_best_scores_are_the_models_own_and_reranking_follows_them(translated, pair, trained, dev):
    text = "\n".join(["", *(row["zh"] for row in dev)])
    assert [json.loads(line)[0]["text"] for line in translated(text, "--n_best", 2)[1:]] == translated(text)[1:]
    rerank = ["--rerank", trained / "reverse", "--rerank_weight", 5]
    blank, *lists = map(json.loads, translated(text, "--n_best", 4, *rerank))
    assert (
        blank == [] and translated(text, *rerank)[1:] == [found[0]["text"] for found in lists] != translated(text)[1:]
    )
    forward, reverse = (Stock(one.model, one.tokenizer) for one in pair.directions.values())
    outputs, inputs = [one["text"] for one in lists[0]], [dev[0]["zh"]] * len(lists[0])
    (there, written), (back, read) = forward.score(inputs, outputs), reverse.score(outputs, inputs)
    expected = (there / written + 5 * back / read).tolist()
    assert [one["score"] for one in lists[0]] == pytest.approx(sorted(expected, reverse=True), abs=1e-3)


def test_export_gives_our_translations(pair, trained, dev, tmp_path):
    assert cli("export", trained / "reverse", tmp_path / "fast")[0] == 0
    texts = [row["en"] for row in dev]
    found = zip(translate_exported(tmp_path / "fast", texts), translate(pair.directions["reverse"], texts), strict=True)
    assert sum(theirs != ours for theirs, ours in found) <= 1  # the two beam searches stop by different rules
    assert cli("export", trained / "forward", tmp_path / "fast")[0] == 2


def test_inspect_reports_what_training_stores(trained, corpus, rows, dev, tmp_path):
    table = tmp_path / "train.jsonl"
    table.write_text("\n".join(map(json.dumps, [*rows[:9], rows[0], dev[0], {"zh": "", "en": "x"}])))
    files = [*LANGUAGES, "--dev", corpus / "dev", "--target_monolingual", corpus / "mono.en", "--max_oov_ratio", 0.3]
    status, report, _ = cli("inspect", table, *files, "--model", trained / "forward")
    assert status == 0 and "0.00% unknown" in report
    dumped = list(map(json.loads, cli("inspect", table, *files, "--dump")[1].splitlines()))
    assert dumped[:9] == rows[:9] and f"target_monolingual: {len(dumped) - 9} kept" in report
    models = ["--forward_model", trained / "forward", "--reverse_model", trained / "reverse"]
    status, _, said = cli(
        "train", "--train", table, *files, *models, "--max_steps", 1, "--output_dir", tmp_path / "out"
    )
    assert status == 0 and "OOV ratio: at most" in report
    assert [line for line in report.splitlines() if line not in said] == ["dev: 21 pairs"]
    stored = json.loads((tmp_path / "out/results.json").read_text())["data"]["parallel"]
    assert (stored["kept"], stored["dropped"]) == (9, {"duplicate": 1, "found in dev or test": 1, "blank": 1})
    assert [line in report for line in stored["details"]] == [True] * 4 + [False] * 2  # the last: the reverse model's


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--train", "./missing/train"], "There is no"),
        (["--target_lang", "de"], "train.de does not exist"),
        (["--target_monolingual", "missing.txt"], "no such file"),
        (["--dev", "./missing"], "There is no"),
        (["--k", "0"], "k is 0"),
        (["--forward_model", "./missing"], "no such folder"),
        (["--hub_dir", "hub", "--hub_model_id", "../up"], "cannot name a model"),
        (["--resume_from_checkpoint", "nowhere"], "not a whole checkpoint"),
        (["--width", "100"], "multiple of 64"),
        (["--lora_rank", "4"], "adapts trained models"),
        (["--colour", "red"], "unrecognized"),
    ],
)
def test_mistakes_end_with_status_2_before_any_training(corpus, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli("train", *LANGUAGES, "--train", corpus / "train", "--output_dir", "out", *options)
    assert status == 2 and message in errors
    assert not list(tmp_path.glob("out/*"))


def test_a_config_file_gives_options_and_the_command_line_overrides_it(trained, corpus, tmp_path):
    options = [f"{role}_model: {trained / role}" for role in ("forward", "reverse")]
    options += [
        f"data: {corpus}",
        f"dev: [{corpus / 'test'}]",
        "source_lang: zh",
        "target_lang: en",
        "k: 3",
        "time_budget: 9",
    ]
    options += [
        "learning_rate: 5e-4",
        "eval_strategy: no",
        "save-strategy: no",
        "synthetic_tag: '~'",
        "seed:",
        "bf16: False",
    ]
    path = tmp_path / "run.yaml"
    path.write_text("\ufeff" + "\r\n".join(options), encoding="utf-8")
    status, _, errors = cli("train", "--config", path, "--k", 1, "--max_steps", 1, "--output_dir", tmp_path / "out")
    assert status == 0, errors
    used = json.loads((tmp_path / "out/results.json").read_text())["options"]
    assert [used[name] for name in ("k", "max_steps", "learning_rate", "synthetic_tag", "seed")] == [
        1,
        1,
        5e-4,
        "~",
        42,
    ]
    for text, message in (
        ("max_step: 3", "nearest is max_steps"),
        ("k: 1\nk: 2", "line 2"),
        ("[", "not YAML"),
        ("k: x", "--k"),
    ):
        path.write_text(text)
        status, _, errors = cli("train", "--config", path)
        assert status == 2 and message in errors


@pytest.mark.parametrize("method", ["round-trip", "back-translation"])
def test_a_dry_run_counts_each_phases_steps_and_writes_nothing(corpus, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hf_semisup.time_estimate.perf_counter", itertools.count(step=6).__next__)
    options = ["--data", corpus, "--width", 8, "--max_steps", 100, "--hub_dir", "hub", "--method", method]
    status, said, errors = cli("train", *LANGUAGES, *options, "--output_dir", "out", "--dry_run")
    assert status == 0 and not list(tmp_path.iterdir()), errors
    # A step and the dev set each read 6 s: 7 evaluations, and 2 of the smaller test set.
    assert f"Estimated time: {(100 * 6 + 6 * (7 + 2 * 12 / 21)) / 60:.1f} minutes" in said
    assert "parallel: 400 kept" in said and "max_steps=100" in said


def test_back_translations_are_written_with_scores_and_read_back(translated, trained, pair, corpus, tmp_path):
    sentences = lines(corpus / "mono.en")[:5]
    found = translated(
        "\n".join(["", *sentences]), "--reverse", "--pairs", "--rerank", trained, "--rerank_weight", 0, model=trained
    )
    (tmp_path / "made.jsonl").write_text("\n".join(found), encoding="utf-8")
    text = TrainingText("zh", "en", synthetic=tmp_path / "made.jsonl")
    assert list(text.synthetic) == list(zip(pair.translate(sentences, reverse=True), sentences, strict=True))
    assert all(row["log_prob"] < 0 > row["reverse_log_prob"] for row in map(json.loads, found))


@pytest.mark.charts
def test_the_report_leads_with_the_gain_and_examples(pair, rows, dev, corpus, tmp_path):
    args = config(tmp_path, max_steps=2, supervised_steps=1, logging_steps=1, per_device_train_batch_size=4)
    trainer = SemiSupervisedTrainer(
        pair, args, train_dataset=rows, eval_dataset=dev, target_monolingual=corpus / "mono.en"
    )
    trainer.train()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    before, after = (trainer.results[moment]["dev"]["zh-en"]["bleu"] for moment in ("before", "after"))
    assert (
        page.index(f"{after - before:+.1f} over the starting")
        < page.index("Example sentences")
        < page.index("Scores of")
    )
    charts = "".join(base64.b64decode(one).decode() for one in re.findall('base64,(.*?)"', page))
    assert "zh-en BLEU" in charts and "joint, k=4" in charts
    assert "en text: empty rate" in page.partition("Zero throughout")[2] and "empty rate" not in charts


def test_light_commands_import_nothing_heavy(corpus):
    commands = [["--help"], ["score", corpus / "dev.en", "--refs", corpus / "dev.en", "--lang", "en"]]
    commands.append(["inspect", corpus / "train", *LANGUAGES, "--target_monolingual", corpus / "mono.en"])
    script = f"""
import contextlib, sys
from hf_semisup.cli.main import main
for command in {[list(map(str, command)) for command in commands]}:
    with contextlib.suppress(SystemExit):
        main(command)
print(sorted({{"torch", "transformers", "evaluate", "datasets"}} & set(sys.modules)))
"""
    output = run(sys.executable, "-c", script)
    assert "BLEU 100.00" in output and "parallel: 400 kept" in output and output.endswith("[]\n")


@pytest.mark.parametrize("command", ["train", "compare", "translate", "export"])
def test_help(command):
    status, text, _ = cli(command, "--help")
    assert status == 0 and "--trust_remote_code" in text


def test_the_demo_recipe_trains_and_publishes_on_two_processes(translated, tmp_path):
    shorter = [
        "--max_steps",
        60,
        "--supervised_steps",
        50,
        "--per_device_train_batch_size",
        8,
        "--monolingual_batch_size",
        8,
        "--bf16",
        "false",
    ]
    size = ["--encoder_layers", 1, "--decoder_layers", 1, "--eval_steps", 60, "--generation_max_length", 24]
    output = launch_two(ROOT / "recipes/train_zh_en.py", *shorter, *size, cwd=tmp_path)
    assert "synthetic" in output
    results = json.loads((tmp_path / "runs/demo/results.json").read_text())
    assert results["train"]["monolingual_sentences"] == (10 - 6) * 2 * 2 * 8  # six steps close
    assert results["after"]["test"]["en-zh"]["loss"] < results["before"]["test"]["en-zh"]["loss"]
    sources = (tmp_path / "runs/demo/synthetic-corpus/test.zh").read_text(encoding="utf-8")
    found = translated(sources, "--hub_dir", tmp_path / "hub", "--revision", "v1", model="local/demo-zh-en")
    assert found == lines(tmp_path / "runs/demo/translations/test.zh-en.txt")
