"""The manual's examples, run on a tiny corpus with tiny models under the names that they use."""

import doctest
import io
import json
import re
import runpy
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from openpyxl import load_workbook

import hf_semisup
from hf_semisup import SemiSupervisedTrainer
from hf_semisup.cli.main import main
from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH
from tests.families import write_checkpoint
from tests.tiny import ROOT, config, public_api

PAGES = ["README.md", *(f"docs/{name}.md" for name in ("comparing", "data", "hub", "library", "methods", "morphology"))]
PAGES += [f"docs/{name}.md" for name in ("pretrained", "training", "translating")]


@pytest.fixture
def workplace(trained, corpus, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = shutil.copytree(corpus, tmp_path / "data")
    for name, part in {
        "train": rows[:12],
        "synthetic": rows[12:20],
        "dev": rows[20:23],
        "general": rows[23:26],
        "test": rows[26:29],
    }.items():
        for language in ("zh", "en"):
            (data / f"{name}.{language}").write_text("".join(f"{row[language]}\n" for row in part), encoding="utf-8")
    ENGLISH_CZECH.write_corpus(tmp_path / "czech", {"train": 12, "dev": 3, "test": 3, "mono.en": 8, "mono.cs": 8})
    Path("sorbian").mkdir()  # a language that NLLB lacks
    for path in Path("czech").iterdir():
        shutil.copyfile(path, Path("sorbian", path.name.replace(".cs", ".hsb")))
    (data / "train.jsonl").write_text("\n".join(map(json.dumps, rows[:12])))
    Path("run.yaml").write_text("source_lang: zh\ntarget_lang: en\ndata: data\nwidth: 8\n")
    shutil.copytree(trained, "trained")
    for role, name in (("forward", "zh-en"), ("reverse", "en-zh")):
        shutil.copytree(trained / role, f"Helsinki-NLP/opus-mt-{name}")
    sides = ([row[language] for row in rows] for language in ("zh", "en"))
    write_checkpoint("nllb", tmp_path / "facebook/nllb-200-distilled-600M", *sides)


def run_command(words, monkeypatch):
    files = {}
    while len(words) > 2 and words[-2] in "<>":
        *words, sign, files[sign] = words
    if words[0] == "train-lm":
        words += ["--max_steps", "2"]
    if "--tally" in words:  # a person has judged a row
        [sheet] = Path(words[words.index("--output_dir") + 1]).glob("blind-sheet-*.xlsx")
        book = load_workbook(sheet)
        book.active["F2"] = "A"
        book.save(words[-1])
    elif words[0] in ("train", "compare"):
        if "--blind_sheet" in words:  # the runs must come to differ
            words += ["--learning_rate", "0.1", "--load_best_model_at_end", "false"]
        length = ["--time_budget", "0.005"] if "--time_budget" in words else ["--max_steps", "2"]
        if words[0] == "compare" and "--warm_start" not in words:
            length += ["--warm_steps", "2"]
        words += [*length, "--generation_max_length", "8", "--bf16", "false"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(files["<"]).read_bytes() if files else b"")))
    with open(files.get(">", "output"), "w", encoding="utf-8") as output, redirect_stdout(output):
        main(words)
    assert Path(output.name).stat().st_size


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, workplace, monkeypatch):
    examples = 0
    for kind, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        if kind == "python":
            exec(block, {})
            examples += 1
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("hf-semisup "):
                run_command(shlex.split(line, comments=True)[1:], monkeypatch)
                examples += 1
    assert examples


def test_docstring_examples_run(workplace, pair):
    names = {name: getattr(hf_semisup, name) for name in hf_semisup.__all__}
    for documented in public_api():
        names["pair"] = pair
        for example in doctest.DocTestParser().get_examples(documented.__doc__):
            with redirect_stdout(io.StringIO()) as output:
                exec(compile(example.source, documented.__name__, "single"), names)
            assert output.getvalue().endswith(example.want), example.source


def test_the_options_page_is_current():
    page = runpy.run_path(ROOT / "docs/generate_options.py")["page"]()
    assert (ROOT / "docs/options.md").read_text(encoding="utf-8") == page + "\n"


def test_every_logged_metric_is_documented(pair, rows, dev, corpus, tmp_path):
    data = {
        "train_dataset": rows,
        "eval_dataset": dev[:2],
        "synthetic_dataset": rows,
        "source_monolingual": corpus / "mono.zh",
    }
    trainer = SemiSupervisedTrainer(pair, config(tmp_path, max_steps=1, synthetic_side="both"), **data)
    trainer.train()
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8").replace("SIDE", "source")
    logged = {name for entry in trainer.state.log_history[:-1] for name in entry} - {"step"}
    assert len(logged) > 20 and not [name for name in logged if f"`{name}`" not in page]
