"""Each guard, on a case built to need it."""

import copy
import math

import pytest
import torch

from hf_semisup import InputError, SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.errors import TrainingError
from hf_semisup.models.direction import Direction
from tests.tiny import AtStep, assert_close, assert_same_weights, config, lines, step_gradient, weights

TINY = {"width": 32, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}


def test_copied_latents_get_no_weight(rows, tmp_path):
    sentences = [row["en"] for row in rows[:6]]
    copies = [{"zh": text, "en": text} for text in sentences]
    text = TrainingText("zh", "en", copies * 2, filter_text=False)
    pair = TranslationPair.from_scratch(text, "zh", "en", **TINY)
    args = config(tmp_path / "copier", max_steps=80, per_device_train_batch_size=6, learning_rate=1e-2)
    SemiSupervisedTrainer(pair, args, train_dataset=TrainingText("zh", "en", copies, filter_text=False)).train()

    data = {"train_dataset": TrainingText("zh", "en", copies, target_monolingual=sentences, filter_text=False)}
    usual = {"per_device_train_batch_size": 6, "weight_decay": 0, "k": 1}
    supervised, _ = step_gradient(pair, tmp_path / "a", data, method="supervised", **usual)
    guarded, log = step_gradient(pair, tmp_path / "b", data, **usual)
    unguarded, _ = step_gradient(pair, tmp_path / "c", data, copy_guard=False, **usual)
    assert log["target_copy_rate"] == log["target_no_latent_rate"] == 1
    assert_close(guarded, supervised)
    with pytest.raises(AssertionError):
        assert_close(unguarded, supervised)


def test_a_latent_in_the_wrong_language_gets_no_weight(pair, rows, tmp_path):
    translator = pair.directions["reverse"]
    [[word, *_]] = translator.encode_targets(["cook"])
    settings = translator.model.generation_config
    settings.forced_bos_token_id = word  # an English word, and then the end
    translator.model.final_logits_bias[0, settings.eos_token_id] = 100
    data = {"train_dataset": rows[:4], "target_monolingual": [row["en"] for row in rows[4:8]]}
    found, log = step_gradient(pair, tmp_path / "a", data, k=1, per_device_train_batch_size=4)
    assert (log["target_wrong_language_rate"], log["target_copy_rate"]) == (1, 0)
    assert_close(
        found, step_gradient(pair, tmp_path / "b", data, method="supervised", per_device_train_batch_size=4)[0]
    )


def test_a_sentence_with_no_finished_latent_adds_nothing_and_is_counted(pair, rows, corpus, tmp_path):
    pair.reverse_model.generation_config.suppress_tokens.append(pair.reverse_model.config.eos_token_id)
    data = {"train_dataset": rows[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}
    found, log = step_gradient(pair, tmp_path / "a", data, method="autoencoder", per_device_train_batch_size=4)
    assert_close(
        found, step_gradient(pair, tmp_path / "b", data, method="supervised", per_device_train_batch_size=4)[0]
    )
    assert (log["target_loss"], log["target_cut_off_rate"], log["target_no_latent_rate"]) == (0, 1, 1)


def test_a_collapsed_run_stops_and_keeps_its_best_weights(pair, rows, dev, tmp_path):
    def ruin():
        with torch.no_grad():
            pair.reverse_model.model.decoder.layers[0].fc2.weight.normal_(std=5)

    steps = {"max_steps": 20, "eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "generation_max_length": 24}
    trainer = SemiSupervisedTrainer(
        pair, config(tmp_path, **steps), train_dataset=rows, eval_dataset=dev, callbacks=[AtStep(3, ruin)]
    )
    trainer.train()
    results = trainer.results
    assert results["train"]["steps"] == 4
    assert "reverse model's dev BLEU collapsed" in results["train"]["stopped"]
    assert results["after"]["step"] < 3
    assert results["after"]["dev"]["en-zh"]["bleu"] > 0.9 * results["before"]["dev"]["en-zh"]["bleu"] > 5


@pytest.mark.parametrize("is_trained", [False, True])
def test_only_untrained_models_get_supervised_steps_first(pair, rows, corpus, tmp_path, is_trained):
    if not is_trained:  # loaded from disk, so that only their loss gives them away
        TranslationPair.from_scratch(rows, "zh", "en", **TINY).save_pretrained(tmp_path / "random")
        pair = TranslationPair.from_pretrained(tmp_path / "random")
    args = config(tmp_path / "run", max_steps=8, logging_steps=1, per_device_train_batch_size=2, k=1)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows, target_monolingual=corpus / "mono.en")
    trainer.train()
    joint = [entry["step"] for entry in trainer.state.log_history if "target_loss" in entry]
    assert joint == list(range(trainer.args.supervised_steps + 1, 9))
    assert (joint[0] == 1) == is_trained


def test_nan_leaves_the_weights_alone_shows_in_the_log_and_stops_the_run(pair, rows, tmp_path):
    trainer = SemiSupervisedTrainer(pair, config(tmp_path, max_steps=20, logging_steps=1), train_dataset=rows)
    at_fault = {}

    def poison():
        pair.forward_model.final_logits_bias[0, 5] = math.nan
        at_fault.update(weights(pair))

    trainer.add_callback(AtStep(2, poison))
    with pytest.raises(TrainingError, match="Lower learning_rate"):
        trainer.train()
    assert all(value.equal(at_fault[name]) for name, value in weights(pair).items())
    assert math.isnan(trainer.state.log_history[-1]["forward_loss"])


def test_swapped_models_and_swapped_text_are_refused(pair, trained, rows, corpus, tmp_path):
    with pytest.raises(InputError, match="Swap the forward and reverse"):
        TranslationPair.from_models(trained / "reverse", trained / "forward", "zh", "en")
    swapped = [{"zh": row["en"], "en": row["zh"]} for row in rows]
    with pytest.raises(InputError, match="Swap them"):
        SemiSupervisedTrainer(pair, config(tmp_path), train_dataset=swapped)
    with pytest.raises(InputError, match="should be en, but 100% of it is not"):
        SemiSupervisedTrainer(
            pair,
            config(tmp_path),
            train_dataset=rows,
            target_monolingual=corpus / "mono.zh",
            source_monolingual=corpus / "mono.en",
        )


def test_leaked_and_overlong_lines_are_left_out_and_counted(pair, rows, dev, tmp_path):
    long = "teacher " * 5_000
    dirty = {
        "train_dataset": [*rows[:4], dev[0], {"zh": "老师", "en": long}, {"zh": " ", "en": "x"}],
        "target_monolingual": [rows[9]["en"], dev[1]["en"].upper(), long, "a " * 600],
    }
    clean = {"train_dataset": rows[:4], "target_monolingual": [rows[9]["en"]]}
    trainers = [
        SemiSupervisedTrainer(copy.deepcopy(pair), config(tmp_path / name, max_steps=2), eval_dataset=dev[:2], **data)
        for name, data in (("dirty", dirty), ("clean", clean))
    ]
    for trainer in trainers:
        trainer.train()
    assert_same_weights(*(trainer.model for trainer in trainers))
    data = trainers[0].results["data"]
    assert data["parallel"]["kept"] == 4
    assert data["parallel"]["dropped"] == {"found in dev or test": 1, "too long": 1, "blank": 1}
    assert data["target_monolingual"]["dropped"] == {"found in dev or test": 1, "too long": 2}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [([""], {}, "1 blank"), (["zebra"], {"max_oov_ratio": 0}, "over the OOV ratio"), (["a " * 600], {}, "1 too long")],
)
def test_text_that_gives_no_batch_is_an_error(pair, rows, tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        SemiSupervisedTrainer(pair, config(tmp_path, **options), train_dataset=rows, target_monolingual=text).train()


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 10**6},
        {"method": "bt"},
        {"target_weight": math.nan},
        {"torch_compile": True},
        {"fsdp": True},
        {"dataloader_num_workers": 2},
        {"time_budget": 1, "max_steps": 5},
        {"eval_strategy": "steps"},
        {"optim": "adamm"},
    ],
)
def test_bad_or_unsupported_arguments_are_refused_by_name(pair, rows, tmp_path, options):
    with pytest.raises(InputError, match=f"(?i){next(iter(options))}"):
        SemiSupervisedTrainer(pair, config(tmp_path, **options), train_dataset=rows)


def test_directions_must_mirror_each_other(pair):
    forward, reverse = pair.directions.values()
    with pytest.raises(InputError, match="reverse of zh-en"):
        TranslationPair(forward, Direction(reverse.model, reverse.tokenizer, "en", "cs"))
