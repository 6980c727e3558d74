import json
import shutil

import pytest
import torch
from transformers import EarlyStoppingCallback

from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.callbacks.checkpoints import RECORD_NAME
from hf_semisup.errors import TrainingError
from tests.tiny import ROOT, AtStep, Crash, assert_same_weights, config, crash, launch_two, lines, weights


@pytest.fixture
def trainer(trained, rows, corpus):
    """Dropout is on, and within 12 steps every corpus wraps."""

    def make(folder, callbacks=None, eval_dataset=None, compute_metrics=None, **options):
        pair = TranslationPair.from_pretrained(trained)
        for module in pair.modules():
            if isinstance(getattr(module, "dropout", None), float):
                module.dropout = 0.1
        usual = {"max_steps": 12, "save_strategy": "steps", "save_steps": 1, "per_device_train_batch_size": 4}
        usual["full_determinism"] = torch.cuda.is_available()  # a GPU otherwise adds in no fixed order
        return SemiSupervisedTrainer(
            pair,
            config(folder, **usual | {"optim": "muon", "learning_rate": 1e-3, "supervised_steps": 2, "k": 2} | options),
            train_dataset=rows[:18],
            eval_dataset=eval_dataset,
            target_monolingual=lines(corpus / "mono.en")[:10],
            source_monolingual=corpus / "mono.zh",
            callbacks=callbacks,
            compute_metrics=compute_metrics,
        )

    return make


@pytest.mark.parametrize(
    "options",
    [
        {
            "method": "round-trip",
            "top_k_share": 0.5,
            "sampled_softmax": 8,
            "word_dropout": 0.1,
            "subword_dropout": 0.1,
            "augmented_share": 0.3,
            "train_sampling_strategy": "random",
        },
        {"method": "back-translation", "latent_search": "sample", "optim": "adamw_torch", "backoff": "stem"},
        {"method": "autoencoder", "batch_tokens": 40, "gradient_accumulation_steps": 2},
    ],
)
def test_a_run_stopped_three_times_ends_as_an_unbroken_one(trainer, tmp_path, options):
    unbroken = trainer(tmp_path / "unbroken", **options)
    unbroken.train()
    for step in (3, 6, 9):
        with pytest.raises(Crash):
            trainer(tmp_path / "broken", [AtStep(step, crash)], **options).train(resume_from_checkpoint=True)
    resumed = trainer(tmp_path / "broken", **options)
    resumed.train(resume_from_checkpoint=True)
    assert_same_weights(resumed.model, unbroken.model)
    assert resumed.results["train"]["resumed_from_step"] == 8
    assert resumed.results["train"]["monolingual_sentences"] == unbroken.results["train"]["monolingual_sentences"]


def test_a_half_written_checkpoint_is_passed_over(trainer, tmp_path, caplog):
    unbroken = trainer(tmp_path / "unbroken", max_steps=5)
    unbroken.train()
    with pytest.raises(Crash):
        trainer(tmp_path / "run", [AtStep(5, crash)], max_steps=5).train()
    (tmp_path / "run/checkpoint-4" / RECORD_NAME).unlink()
    shutil.rmtree(tmp_path / "run/checkpoint-4/reverse")
    with pytest.raises(InputError, match="not a whole checkpoint"):
        trainer(tmp_path / "run", max_steps=5).train(tmp_path / "run/checkpoint-4")
    resumed = trainer(tmp_path / "run", max_steps=5)
    resumed.train(True)
    assert "checkpoint-4 was not written to its end" in caplog.text
    assert_same_weights(resumed.model, unbroken.model)


def test_a_failed_save_leaves_the_last_checkpoint(trainer, tmp_path):
    def block_the_next_save():
        (tmp_path / "checkpoint-3/trainer_state.json").mkdir(parents=True)

    with pytest.raises(TrainingError, match="trainer_state"):
        trainer(tmp_path, [AtStep(3, block_the_next_save)], save_total_limit=1).train()
    assert (tmp_path / "checkpoint-2" / RECORD_NAME).exists()


def test_running_again_overwrites_nothing(trainer, tmp_path):
    trainer(tmp_path, max_steps=1).train()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="would overwrite"):
        trainer(tmp_path, max_steps=2).train()
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_resuming_a_finished_run_takes_no_step(trainer, tmp_path):
    first, again = trainer(tmp_path, max_steps=3), trainer(tmp_path, max_steps=3)
    first.train()
    again.train(True)
    assert again.results["train"]["steps"] == again.results["train"]["resumed_from_step"] == 3
    assert_same_weights(first.model, again.model)


def test_resuming_with_another_batch_size_is_refused(trainer, tmp_path):
    trainer(tmp_path, max_steps=1).train()
    with pytest.raises(InputError, match="4 as its batch size, but this run has 8"):
        trainer(tmp_path, per_device_train_batch_size=8).train(True)


def test_a_checkpoint_without_its_optimiser_is_refused(trainer, tmp_path):
    trainer(tmp_path, max_steps=1, save_only_model=True).train()
    with pytest.raises(InputError, match="no optimiser state"):
        trainer(tmp_path).train(True)


def scripted(scores):
    """A compute_metrics that gives the next score to both directions."""
    both = iter([score for score in scores for _ in range(2)])
    return lambda prediction: {"scripted": next(both, 0)}


def test_best_weights_are_kept_between_checkpoints_and_after_a_move(trainer, dev, tmp_path):
    options = {
        "max_steps": 4,
        "eval_steps": 1,
        "save_steps": 3,
        "save_total_limit": 1,
        "metric_for_best_model": "scripted",
    }
    at_best = {}
    first = trainer(tmp_path / "here", None, dev[:2], scripted([0, 10, 30, 20]), **options)
    first.add_callback(AtStep(2, lambda: at_best.update(weights(first.model))))
    first.add_callback(AtStep(4, crash))
    with pytest.raises(Crash):
        first.train()
    (tmp_path / "here").rename(tmp_path / "there")
    resumed = trainer(tmp_path / "there", None, dev[:2], scripted([25]), **options)
    resumed.train(True)
    saved = weights(TranslationPair.from_pretrained(tmp_path / "there"))
    assert all(saved[name].equal(value) for name, value in at_best.items())
    assert resumed.results["after"]["step"] == 2


def test_early_stopping_works_and_unbeaten_starting_models_are_kept(trainer, pair, dev, tmp_path, capsys):
    options = {"eval_steps": 1, "metric_for_best_model": "scripted"}
    run = trainer(tmp_path, [EarlyStoppingCallback(2)], dev[:2], scripted([30, 20, 10]), **options)
    run.train()
    assert run.state.global_step == 2
    assert_same_weights(TranslationPair.from_pretrained(tmp_path), pair)
    assert "No checkpoint beat the starting models" in capsys.readouterr().out


def test_a_time_budget_becomes_steps_that_a_resumed_run_repeats(trainer, tmp_path):
    options = {"max_steps": -1, "time_budget": 0.06, "warmup_steps": 0.1, "logging_steps": 1}
    first = trainer(tmp_path, **options)
    first.train()
    records = [
        json.loads((tmp_path / f"checkpoint-{n}" / RECORD_NAME).read_text())
        for n in range(1, first.state.global_step + 1)
    ]
    fixed = next(n for n, record in enumerate(records, 1) if record["schedule"]["is_fixed"])
    assert records[fixed - 1]["schedule"]["ends"][-1] == first.state.global_step
    assert first.results["train"]["seconds"] == pytest.approx(3.6, abs=0.5)
    assert first.lr_scheduler.get_last_lr()[0] == 0  # the schedule ended with the budget
    resumed = trainer(tmp_path, **options)
    resumed.train(tmp_path / f"checkpoint-{fixed}")
    assert_same_weights(resumed.model, first.model)


def test_two_processes_resume_exactly_and_can_shard_the_optimiser(trained, rows, corpus, tmp_path):
    usual = {"max_steps": 6, "save_strategy": "steps", "save_steps": 3, "per_device_train_batch_size": 2}
    usual |= {"method": "back-translation", "latent_search": "sample", "learning_rate": 1e-3}
    resumed = usual | {"resume_from_checkpoint": str(tmp_path / "unbroken/checkpoint-3")}
    sharded = {"shard_optimizer": True, "latent_store": str(tmp_path / "store")}
    runs = {
        tmp_path / "unbroken": usual | {"latent_store": str(tmp_path / "store")},
        tmp_path / "resumed": resumed | {"latent_store": str(tmp_path / "store")},
        tmp_path / "sharded": usual | sharded,
        tmp_path / "sharded-resumed": usual
        | sharded
        | {"resume_from_checkpoint": str(tmp_path / "sharded/checkpoint-3")},
        tmp_path / "timed": {"time_budget": 0.02, "activation_checkpointing": True, "reconstructor_weight": 0.5},
    }
    # Nine pairs leave one rank without any in each epoch's last step.
    data = {"train_dataset": rows[:9], "target_monolingual": str(corpus / "mono.en")}
    job = {"model": str(trained), "data": data, "runs": {str(folder): options for folder, options in runs.items()}}
    (tmp_path / "job.json").write_text(json.dumps(job | {"layer_drop": 0.5}))
    launch_two(ROOT / "tests/training/ranks.py", tmp_path / "job.json")
    for name in ("resumed", "sharded", "sharded-resumed"):
        assert_same_weights(*(TranslationPair.from_pretrained(tmp_path / one) for one in (name, "unbroken")))
    states = [torch.load(tmp_path / name / "checkpoint-6/optimizer.pt")["state"] for name in ("sharded", "unbroken")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert json.loads((tmp_path / "timed/results.json").read_text())["train"]["steps"] >= 1
