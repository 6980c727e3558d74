"""What earlier releases stored. Each archive holds a run on the demo grammar's synthetic text, made by that release:

hf-semisup train COMMAND --data data --output_dir out --hub_dir hub --hub_model_id me/old

That of 5f45dc4 has width 4, and also unfinished runs: `timed`, `trials` and `library`, whose options the tests repeat.
"""

import json
import tarfile
from pathlib import Path

import pytest
import torch

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.decoding.translation import translate
from hf_semisup.hub.local import resolve
from hf_semisup.models.direction import Direction
from tests.tiny import cli, config, lines, read_rows, weights

SIZE = {"width": 8, "encoder_layers": 1, "decoder_layers": 1, "vocabulary_size": 300, "dropout": 0.0}
COMMAND = ["--source_lang", "zh", "--target_lang", "en", "--max_steps", 5, "--save_steps", 3, "--bf16", "false"]
COMMAND += ["--generation_max_length", 6, "--load_best_model_at_end", "false", "--eval_steps", 5]
COMMAND += [part for name, value in SIZE.items() for part in (f"--{name}", value)]


LATEST = pytest.mark.parametrize("stored", ["5f45dc4"], indirect=True)


@pytest.fixture(params=["0.1.0", "5f45dc4"])
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).with_name(f"released-{request.param}.tar.xz")) as archive:
        archive.extractall(filter="data")


def assert_ends_as_stored():
    found, expected = (weights(TranslationPair.from_pretrained(name)) for name in ("again", "out"))
    # The keys' biases have no true gradient, so Adam moves them by rounding errors.
    compared = [name for name in expected if "k_proj.bias" not in name]
    torch.testing.assert_close(*([one[name] for name in compared] for one in (found, expected)), rtol=0, atol=1e-4)


def test_a_checkpoint_resumes_to_the_weights_that_its_release_reached(stored):
    resume = ["--resume_from_checkpoint", "out/checkpoint-3", "--output_dir", "again"]
    status, _, errors = cli("train", *COMMAND, "--data", "data", *resume)
    assert status == 0, errors
    assert_ends_as_stored()


def test_a_program_that_builds_a_new_pair_resumes_too(stored):
    pair = TranslationPair.from_scratch("data/train", "zh", "en", **SIZE)
    text = {"train_dataset": "data/train", "target_monolingual": "data/mono.en", "source_monolingual": "data/mono.zh"}
    args = config("again", eval_strategy="no")
    SemiSupervisedTrainer(pair, args, **text).train("out/checkpoint-3")
    assert_ends_as_stored()


def resumed(folder, *options):
    files = ["--data", "data", "--output_dir", folder, "--generation_max_length", 6]
    status, _, errors = cli("train", *COMMAND[:4], *files, *options)
    assert status == 0, errors
    return json.loads(Path(folder, "results.json").read_text())


@LATEST
@pytest.mark.parametrize("step", [2, 7], ids=["estimated", "fixed"])
def test_a_time_budget_resumes(stored, clock, step):
    clock.tick = 0.1
    train = resumed("timed", "--resume_from_checkpoint", f"timed/checkpoint-{step}", "--save_strategy", "no")["train"]
    assert train["resumed_from_step"] == step < train["steps"] and train["monolingual_sentences"]
    assert train["steps"] == 8 if step == 7 else train["seconds"] == pytest.approx(1.8, abs=0.25), train


@LATEST
def test_a_search_for_the_weight_resumes_from_its_shared_steps(stored):
    results = resumed("trials", "--method", "reverse-self-training", "--resume_from_checkpoint", "true")
    assert (results["train"]["resumed_from_step"], results["train"]["steps"]) == (2, 4)


@LATEST
def test_a_library_run_that_kept_duplicates_resumes(stored):
    rows = read_rows(Path("data"), "train")
    trainer = SemiSupervisedTrainer(
        TranslationPair.from_pretrained("out"), config("library"), train_dataset=rows + rows[:5]
    )
    assert trainer.train(True).global_step == 4 and trainer.results["train"]["resumed_from_step"] == 3


def test_the_hub_and_the_output_folder_open(stored):
    published = Direction.load(resolve(Path("hub"), "me/old-zh-en", "v1"))
    assert translate(published, lines("data/dev.zh")) == lines("out/translations/dev.zh-en.txt")
    trainer = SemiSupervisedTrainer(TranslationPair.from_pretrained("out"), config("again"), eval_dataset="data/dev")
    scored = json.loads(Path("out/results.json").read_text())["after"]["dev"]["en-zh"]
    assert trainer.evaluate()["eval_reverse_loss"] == pytest.approx(scored["loss"], rel=1e-4)
    options = ["--data", "data", "--warm_start", "out", "--method", "supervised", "--max_steps", 1, "--bf16", "false"]
    assert cli("compare", *COMMAND[:4], *options, "--output_dir", "methods")[0] == 0
