"""What earlier releases stored. Each archive holds a run on the demo grammar's synthetic text, made by that release:

hf-semisup train COMMAND --data data --output_dir out --hub_dir hub --hub_model_id me/old
"""

import json
import tarfile
from pathlib import Path

import pytest
import torch

from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.hub.local import resolve
from hf_semisup.models.direction import Direction
from hf_semisup.search.translation import translate
from tests.tiny import cli, config, lines, read_rows, weights

SIZE = {"width": 8, "encoder_layers": 1, "decoder_layers": 1, "vocabulary_size": 300, "dropout": 0.0}
COMMAND = ["--source_lang", "zh", "--target_lang", "en", "--max_steps", 5, "--save_steps", 3, "--bf16", "false"]
COMMAND += ["--generation_max_length", 6, "--load_best_model_at_end", "false", "--eval_steps", 5]
COMMAND += [part for name, value in SIZE.items() for part in (f"--{name}", value)]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).with_name("released-0.1.0.tar.xz")) as archive:
        archive.extractall(filter="data")


def test_a_checkpoint_resumes_to_the_weights_that_its_release_reached():
    expected = weights(TranslationPair.from_pretrained("out"))
    resume = ["--resume_from_checkpoint", "out/checkpoint-3", "--output_dir", "again"]
    status, _, errors = cli("train", *COMMAND, "--data", "data", *resume)
    assert status == 0, errors
    found = weights(TranslationPair.from_pretrained("again"))
    # The keys' biases have no true gradient, so Adam moves them by rounding errors.
    compared = [name for name in expected if "k_proj.bias" not in name]
    torch.testing.assert_close(*([one[name] for name in compared] for one in (found, expected)), rtol=0, atol=1e-4)


def test_a_new_pair_of_another_sharing_cannot_take_its_weights():
    rows = read_rows(Path("data"), "train")
    pair = TranslationPair.from_scratch(rows, "zh", "en", **SIZE)
    with pytest.raises(InputError, match="another shape or sharing"):
        SemiSupervisedTrainer(pair, config("again"), train_dataset=rows).train("out/checkpoint-3")


def test_the_hub_and_the_output_folder_open():
    published = Direction.load(resolve(Path("hub"), "me/old-zh-en", "v1"))
    assert translate(published, lines("data/dev.zh")) == lines("out/translations/dev.zh-en.txt")
    trainer = SemiSupervisedTrainer(TranslationPair.from_pretrained("out"), config("again"), eval_dataset="data/dev")
    scored = json.loads(Path("out/results.json").read_text())["after"]["dev"]["en-zh"]
    assert trainer.evaluate()["eval_reverse_loss"] == pytest.approx(scored["loss"], rel=1e-4)
    options = ["--data", "data", "--warm_start", "out", "--method", "supervised", "--max_steps", 1, "--bf16", "false"]
    assert cli("compare", *COMMAND[:4], *options, "--output_dir", "methods")[0] == 0
