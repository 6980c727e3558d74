import copy
import dataclasses

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, Seq2SeqTrainingArguments

from hf_semisup import InputError, SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.methods import METHODS
from tests.tiny import config, lines, step_gradient


@pytest.fixture
def text(rows, dev, corpus):
    return TrainingText("zh", "en", rows, dev[:2], target_monolingual=corpus / "mono.en")


def test_a_replaced_method_is_that_method(pair, text, tmp_path):
    args = config(tmp_path, max_steps=1, per_device_train_batch_size=2)
    before = copy.deepcopy(args.to_dict())
    SemiSupervisedTrainer(pair, args, train_dataset=text).train()
    assert args.to_dict() == before and args.k is None
    replaced = dataclasses.replace(args, method="autoencoder", metric_for_best_model="loss")
    trainer = SemiSupervisedTrainer(pair, replaced, train_dataset=text)
    paper = {"k": 10, "posterior_samples": 0, "target_weight": 0.1, "translator_weight": 1, "copy_guard": False}
    assert paper.items() <= dataclasses.asdict(trainer.settings).items() and not trainer.args.greater_is_better
    with pytest.raises(dataclasses.FrozenInstanceError):
        trainer.settings.k = 3


@pytest.mark.parametrize("is_new", [False, True])
def test_an_option_typed_at_its_default_changes_nothing(pair, text, tmp_path, is_new):
    model = TranslationPair.from_scratch(text, "zh", "en", width=8) if is_new else pair

    def settings(**options):
        return dataclasses.asdict(
            SemiSupervisedTrainer(model, config(tmp_path, **options), train_dataset=text).settings
        )

    usual = settings()
    assert usual["k"] == 4
    for name, value in usual.items():
        assert settings(**{name: value}) == pytest.approx(usual), name
    for method in METHODS:
        assert settings(**settings(method=method)) == settings(method=method)
    assert [settings(top_k_share=share)["k"] for share in (0, 0.2)] == [1, 4]


@pytest.mark.parametrize(("steps", "top_k_steps"), [(50, 9), (100, 55), (300, 255)])
def test_k_latents_are_searched_once_the_text_repeats_or_else_late(pair, rows, corpus, tmp_path, steps, top_k_steps):
    args = config(tmp_path, max_steps=steps, supervised_steps=20, closing_share=0, monolingual_batch_size=2)
    sentences = sorted(set(lines(corpus / "mono.en")))[:50]  # a pass takes 25 steps
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], target_monolingual=sentences)
    assert trainer.settings.top_k_share * (steps - 20) == pytest.approx(top_k_steps, abs=1)


def test_the_run_prints_its_settings_and_short_logs_and_reports_every_metric(pair, text, tmp_path, capsys):
    args = config(tmp_path, max_steps=3, supervised_steps=1, logging_steps=1, per_device_train_batch_size=2, k=3)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=text)
    trainer.train()
    said = capsys.readouterr().err.splitlines()
    assert " k=3 " in " ".join(said) and trainer.results["options"]["k"] == 3
    assert [line for line in said if line.startswith("From")] == ["From step 1: supervised", "From step 2: joint, k=3"]
    logs = [line for line in said if line.startswith("step ")]
    assert sum(": loss " in line for line in logs) == 3 and max(map(len, logs)) < 100
    assert "target_copy_rate" in [entry for entry in trainer.state.log_history if "loss" in entry][-1]


@pytest.mark.parametrize("name", ["processing_class", "tokenizer", "data_collator", "model_init", "compute_loss_func"])
def test_a_habit_that_cannot_work_gets_one_line(pair, tmp_path, name):
    with pytest.raises(InputError, match=rf"^Leave out {name}: [^\n]+$"):
        SemiSupervisedTrainer(model=None if name == "model_init" else pair, args=config(tmp_path), **{name: print})


def test_so_do_a_plain_model_plain_arguments_and_a_missing_reporter(pair, dev, tmp_path):
    for model, args, cure in (
        (pair.forward_model, config(tmp_path), "from_models"),
        (pair, Seq2SeqTrainingArguments(str(tmp_path)), "SemiSupervisedConfig"),
        (pair, config(tmp_path, report_to="swanlab"), "pip install swanlab"),
        (pair, config(tmp_path, metric_for_best_model="news_loss"), "Choose from loss"),
    ):
        with pytest.raises(InputError, match=cure):
            SemiSupervisedTrainer(model, args, eval_dataset=dev)


def test_models_in_memory_translate_as_stock_code_does(trained, dev):
    loaded = [
        tuple(one.from_pretrained(trained / role) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
        for role in ("forward", "reverse")
    ]
    pair = TranslationPair.from_models(*loaded, "zh", "en")
    assert pair.forward_model is loaded[0][0]
    for (model, tokenizer), language in zip(loaded, pair.languages, strict=True):
        texts = [row[language] for row in dev[:4]]
        found = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
        assert pair.translate(["", *texts], reverse=language == "en") == [
            "",
            *tokenizer.batch_decode(found, skip_special_tokens=True),
        ]
    assert TranslationPair.from_models(loaded[0], loaded[0], "zh", "en").sharing == "none"
    for mistake in (
        lambda: pair.translate("你好"),
        lambda: pair.translate(["a"], beams=2),
        lambda: TranslationPair.from_models(loaded[0][0], loaded[1], "zh", "en"),
    ):
        with pytest.raises(InputError):
            mistake()


def test_input_tokens_are_counted(pair, rows, tmp_path):
    _, log = step_gradient(pair, tmp_path, {"train_dataset": rows[:4]}, include_num_input_tokens_seen="non_padding")
    tokenizer = pair.directions["forward"].tokenizer
    assert log["num_input_tokens_seen"] == sum(len(tokenizer.encode(text)) for row in rows[:4] for text in row.values())


def test_what_is_set_on_the_trainers_arguments_afterwards_holds(pair, rows, tmp_path):
    pair.forward_model.generation_config.early_stopping = True  # with one beam, that could not be saved
    trainer = SemiSupervisedTrainer(pair, config(tmp_path / "out", generation_num_beams=1), train_dataset=rows)
    trainer.args.max_steps = 1
    assert trainer.train().global_step == trainer.results["options"]["max_steps"] == 1
    trainer.args.hub_dir = str(tmp_path / "hub")
    trainer.push_to_hub()
    assert (tmp_path / "hub/models--out-zh-en").exists()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_shows_where_only_standard_output_is_a_terminal(pair, rows, tmp_path, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    SemiSupervisedTrainer(pair, config(tmp_path, max_steps=1, disable_tqdm=False), train_dataset=rows).train()
    assert ("| step 1/1, 00:00 left" in capsys.readouterr().err) == is_terminal
