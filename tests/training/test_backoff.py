import json
import random
from collections import Counter

import pytest

from hf_semisup import InputError, SemiSupervisedTrainer
from hf_semisup.corpus.backoff import Backoff, simplifiers, stem
from hf_semisup.corpus.cleaning import vocabulary_of, words
from hf_semisup.experiment.weighting import WEIGHTS, dev_score
from hf_semisup.models.pair import TranslationPair
from tests.tiny import Stock, assert_close, assert_same_weights, autograd_gradient, cli, config, lines, step_gradient


def backoff(choice, known):
    return Backoff.of(simplifiers(choice, ["cs"])["cs"], "cs", vocabulary_of([known]))


def without_x(word, language):
    return word.removesuffix("xxx")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("lemma", "Kočka dám KNIHU o žena, 1234567."),
        ("stem", "Kočká dám KNIHU o ženác, 1234567."),
        ("tests.training.test_backoff:without_x", "Kočkám dám KNIHU o ženách, 1234567."),
        (lambda word, language: language, "Cs dám KNIHU o cs, 1234567."),
    ],
)
def test_only_forms_that_the_parallel_text_lacks_are_replaced(choice, expected):
    assert backoff(choice, "Dám o knihu").unknown_forms("Kočkám dám KNIHU o ženách, 1234567.") == expected


def test_text_of_known_forms_never_changes():
    generator = random.Random(0)
    for _ in range(200):
        text = "".join(generator.choices([*"abčěßİ 猫,'-1", "e\u0301", "dlouhý"], k=12))
        assert backoff("stem", text).unknown_forms(text) == text
    assert stem("e\u0301" * 7, "cs") == "e\u0301" * 5


def test_practice_replaces_rare_forms_more_often():
    practice = Backoff.of(lambda word, _: f"{word}x", "cs", Counter(rare=1, usual=9))
    seen = Counter(word for seed in range(2_000) for word in words(practice.for_practice("rare usual", f"{seed}")))
    assert (seen["rarex"], seen["usualx"]) == pytest.approx((1_000, 200), abs=60)


@pytest.mark.parametrize(
    ("choice", "message"),
    [("lemmas", "Choose none"), ("no_such:thing", "No module"), ("os:sep", "Choose none"), (lambda *_: None, "string")],
)
def test_a_bad_backoff_is_refused(choice, message):
    with pytest.raises(InputError, match=message):
        backoff(choice, "slovo")


def test_a_language_without_lemmas_is_named(caplog):
    assert list(simplifiers("lemma", ["zh", "eng_Latn"])) == ["eng_Latn"] and "no lemmas for zh" in caplog.text
    with pytest.raises(InputError, match="no lemmas for zh"):
        simplifiers("lemma", ["zh"])


@pytest.mark.parametrize("method", ["reverse-self-training", "iterative-back-translation"])
def test_the_better_path_proposes_and_the_original_forms_are_learnt(pair, rows, tmp_path, method):
    forward, reverse = (Stock(one.model, one.tokenizer) for one in pair.directions.values())
    chinese, english = ([row[language] for row in rows[:8]] for language in pair.languages)
    mangled = [" ".join(f"{word}xxx" for word in text[:-1].split()) + "." for text in english[:4]]
    # The stand-ins cure the first four sentences, and ruin the rest.
    sentences = [*mangled, *(f"{text} zzz" for text in english[4:])]
    cured = [*english[:4], *(f"{text} {'q' * 30}" for text in english[4:])]
    latents, paths = [], set()
    for inputs in zip(sentences, cured, strict=True):
        found = [(one, text) for one in inputs for text in reverse.latents([one], 1)[0] if text]
        scores, tokens = reverse.score(*map(list, zip(*found, strict=True)))
        chosen, text = found[(scores / tokens).argmax()]
        latents.append(text)
        paths.add(inputs.index(chosen))
    assert paths == {0, 1}
    loss = forward.nll(chinese, english) + reverse.nll(english, chinese) + forward.nll(latents, sentences)
    data = {
        "train_dataset": rows[:8],
        "target_monolingual": sentences,
        "backoff": lambda word, language: "q" * 30 if word == "zzz" else without_x(word, language),
    }
    found, _ = step_gradient(pair, tmp_path, data, method=method, per_device_train_batch_size=8)
    assert_close(found, autograd_gradient(pair, loss))


def test_only_the_translator_practises_and_it_does_so_before_it_is_frozen(pair, rows, tmp_path):
    inputs = {role: [] for role in pair.directions}
    for role, direction in pair.directions.items():
        direction.model.get_encoder().register_forward_pre_hook(
            lambda _, __, given, role=role: inputs[role].extend(
                pair.directions[role].decode(given["input_ids"].tolist())
            ),
            with_kwargs=True,
        )
    args = config(tmp_path, method="reverse-self-training", max_steps=5, per_device_train_batch_size=4)
    data = {"train_dataset": rows[:4], "target_monolingual": [row["en"] for row in rows[:4]]}
    trainer = SemiSupervisedTrainer(pair, args, backoff=lambda *_: "qq", **data)
    trainer.train()
    assert trainer.results["train"]["supervised_steps"] > 0
    assert "qq" in "".join(inputs["reverse"]) and "qq" not in "".join(inputs["forward"])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("loss", 1), ("eval_bleu", 10), ("news_loss", 3), ("news_forward_bleu", 30), ("news_reverse_loss", 4)],
)
def test_the_weight_follows_the_metric_of_any_dev_set(metric, expected):
    def scores(first):
        return {name: {"loss": first + n, "bleu": 10 * (first + n)} for n, name in enumerate(("zh-en", "en-zh"))}

    assert dev_score({"step": 7, "dev_chat": scores(1), "dev_news": scores(3), "test": scores(5)}, metric) == expected


def test_the_weight_is_chosen_on_dev_and_its_run_is_kept(trained, corpus, tmp_path):
    command = ["train", "--source_lang", "zh", "--target_lang", "en", "--method", "reverse-self-training"]
    command += ["--backoff", "lemma"]
    command += ["--train", corpus / "train", "--dev", corpus / "dev", "--target_monolingual", corpus / "mono.en"]
    command += ["--forward_model", trained / "forward", "--reverse_model", trained / "reverse", "--bf16", "false"]
    command += ["--max_steps", 5, "--per_device_train_batch_size", 4, "--learning_rate", 1e-3, "--eval_steps", 5]
    command += ["--metric_for_best_model", "loss", "--generation_max_length", 4, "--load_best_model_at_end", "false"]
    status, _, errors = cli(*command, "--output_dir", tmp_path / "out")
    assert status == 0, errors
    trials = {one: json.loads((tmp_path / f"out/weights/{one:g}/results.json").read_text()) for one in WEIGHTS}
    losses = {weight: trial["after"]["dev"]["zh-en"]["loss"] for weight, trial in trials.items()}
    best, results = min(losses, key=losses.get), json.loads((tmp_path / "out/results.json").read_text())
    assert len(set(losses.values())) == len(WEIGHTS)
    assert results["options"]["target_weight"] == best and "chosen on dev" in results["note"]
    assert len(lines(tmp_path / "out/translations/dev.zh-en.txt")) == 21

    assert cli(*command, "--target_weight", best, "--output_dir", tmp_path / "given")[0] == 0
    assert_same_weights(*(TranslationPair.from_pretrained(tmp_path / name) for name in ("out", "given")))
    assert not (tmp_path / "given/weights").exists()
    assert "would overwrite" in cli(*command, "--output_dir", tmp_path / "out")[2]
    assert cli(*command, "--output_dir", tmp_path / "out", "--resume_from_checkpoint", "true")[0] == 0
