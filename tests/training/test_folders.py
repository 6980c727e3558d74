"""Runs cannot harm each other, or a user's files."""

import json
import shutil

import pytest

from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.errors import TrainingError
from tests.tiny import AtStep, assert_same_weights, cli, config, lines


@pytest.fixture
def trainer(trained, rows, dev, corpus):
    def make(folder, text=None, callbacks=None, **options):
        usual = {
            "max_steps": 2,
            "save_strategy": "steps",
            "save_steps": 1,
            "per_device_train_batch_size": 2,
            "k": 1,
            "eval_strategy": "no",
        }
        data = {"train_dataset": rows[:20], "eval_dataset": dev[:2], "target_monolingual": corpus / "mono.en"} | (
            text or {}
        )
        return SemiSupervisedTrainer(
            TranslationPair.from_pretrained(trained), config(folder, **usual | options), callbacks=callbacks, **data
        )

    return make


def test_a_resume_needs_the_same_text_and_options(trainer, rows, dev, corpus, tmp_path):
    trainer(tmp_path / "out").train()
    texts = {
        "other parallel text": {"train_dataset": rows[1:21]},
        "other dev text": {"eval_dataset": dev[:3]},
        "other target monolingual text": {"target_monolingual": lines(corpus / "mono.en")[1:]},
        "other source monolingual text": {"source_monolingual": corpus / "mono.zh"},
    }
    for message, text in texts.items():
        with pytest.raises(InputError, match=message):
            trainer(tmp_path / "out", text).train(True)
    for name, value in {"learning_rate": 0.1, "method": "self-training", "seed": 1, "max_grad_norm": 2}.items():
        with pytest.raises(InputError, match=f"as its {name}, but this run has {value}"):
            trainer(tmp_path / "out", **{name: value}).train(True)


def test_a_longer_run_from_moved_text_reuses_its_cleaning_and_keeps_the_users_files(
    trainer, corpus, tmp_path, monkeypatch
):
    trainer(tmp_path / "out").train()
    notes = [tmp_path / "out" / folder / "notes.txt" for folder in ("", "forward", "translations")]
    for path in notes:
        path.write_text("mine")
    monkeypatch.delattr("hf_semisup.corpus.monolingual.raw_sentences")
    moved = {"target_monolingual": shutil.copy(corpus / "mono.en", tmp_path / "moved.en")}
    assert trainer(tmp_path / "out", moved, max_steps=3).train(True).global_step == 3
    assert [path.read_text() for path in notes] == ["mine"] * 3


def test_a_folder_has_one_owner(trainer, trained, tmp_path):
    def second_run():
        with pytest.raises(InputError, match="Another run is using"):
            trainer(tmp_path / "first").train(True)

    trainer(tmp_path / "first", callbacks=[AtStep(1, second_run)]).train()
    trainer(tmp_path / "second").train()
    with pytest.raises(InputError, match="would overwrite"):
        trainer(tmp_path / "second").train(tmp_path / "first/checkpoint-1")
    with pytest.raises(InputError, match="is a model's folder"):
        trainer(shutil.copytree(trained / "forward", tmp_path / "model")).train()


def test_a_full_disk_is_named_and_the_run_resumes(trainer, tmp_path):
    def fill_the_disk():
        (tmp_path / "checkpoint-2").mkdir()
        (tmp_path / "checkpoint-2/optimizer.pt").symlink_to("/dev/full")

    with pytest.raises(TrainingError, match=r"no space left.*resume_from_checkpoint"):
        trainer(tmp_path, callbacks=[AtStep(2, fill_the_disk)]).train()
    (tmp_path / "checkpoint-2/optimizer.pt").unlink()
    assert trainer(tmp_path).train(True).global_step == 2


def test_the_command_takes_local_models_by_name_and_checks_them_on_resuming(trainer, trained, corpus, tmp_path):
    first = trainer(tmp_path / "first", hub_dir=str(tmp_path / "hub"), hub_model_id="me/x")
    first.train()
    first.push_to_hub()
    command = ["train", "--source_lang", "zh", "--target_lang", "en", "--train", corpus / "dev", "--max_steps", 1]
    command += ["--hub_dir", tmp_path / "hub", "--learning_rate", 0, "--resume_from_checkpoint", "true", "--output_dir"]
    named = [*command, tmp_path / "out", "--forward_model", "me/x-zh-en", "--reverse_model", "me/x-en-zh"]
    assert "never move" in cli(*named, "--hub_revision", "v1")[2] and not (tmp_path / "out").exists()
    assert cli(*named)[0] == 0
    assert_same_weights(TranslationPair.from_pretrained(tmp_path / "out"), first.model)
    assert "another --forward_model" in cli(*named, "--forward_model", trained / "forward")[2]
    assert cli(*command, tmp_path / "new", "--width", 8)[0] == 0
    assert "another --width" in cli(*command, tmp_path / "new", "--width", 16)[2]


def test_a_users_bleu_stands_beside_ours(pair, dev, tmp_path):
    ours, both = (
        SemiSupervisedTrainer(pair, config(tmp_path), eval_dataset=dev[:4], compute_metrics=function).evaluate()
        for function in (None, lambda _: {"bleu": -1, "loss": -2})
    )
    assert (both["eval_bleu"], both["eval_custom_bleu"], both["eval_custom_loss"]) == (ours["eval_bleu"], -1, -2)


def test_a_run_without_any_usable_latent_stops_and_says_why(pair, corpus, tmp_path):
    pair.reverse_model.final_logits_bias[0, pair.reverse_model.config.eos_token_id] = 1_000
    pair.save_pretrained(tmp_path)
    command = ["train", "--source_lang", "zh", "--target_lang", "en", "--train", corpus / "train", "--max_steps", 49]
    command += ["--forward_model", tmp_path / "forward", "--reverse_model", tmp_path / "reverse", "--k", 1]
    command += ["--target_monolingual", corpus / "mono.en", "--per_device_train_batch_size", 1, "--save_strategy", "no"]
    status, _, errors = cli(*command, "--output_dir", tmp_path / "out")
    assert status == 1 and "usable latent in 20 steps (mostly: empty)" in errors
    assert json.loads((tmp_path / "out/results.json").read_text())["train"]["steps"] == 20
