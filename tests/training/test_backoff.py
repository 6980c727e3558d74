import random
from collections import Counter

import pytest

from hf_semisup import InputError, SemiSupervisedTrainer, TrainingText
from hf_semisup.corpus.backoff import Backoff, simplifiers, stem
from hf_semisup.corpus.cleaning import vocabulary_of
from hf_semisup.corpus.normalising import words
from tests.tiny import Stock, assert_close, autograd_gradient, config, step_gradient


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
    seen = Counter(word for seed in range(2_000) for word in words(practice.for_training("rare usual", f"{seed}")))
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
    loss = (
        forward.nll(chinese, english)
        + reverse.nll(english, chinese)
        + forward.nll([f"| {one}" for one in latents], sentences)
    )
    data = {
        "train_dataset": TrainingText("zh", "en", rows[:8], target_monolingual=sentences, filter_text=False),
        "backoff": lambda word, language: "q" * 30 if word == "zzz" else without_x(word, language),
    }
    found, _ = step_gradient(
        pair, tmp_path, data, method=method, per_device_train_batch_size=8, monolingual_batch_size=8
    )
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
    args.fast_path = False  # which would pass the hooks by
    data = {"train_dataset": rows[:4], "target_monolingual": [row["en"] for row in rows[:4]]}
    trainer = SemiSupervisedTrainer(pair, args, backoff=lambda *_: "qq", **data)
    trainer.train()
    assert trainer.results["train"]["supervised_steps"] > 0
    assert "qq" in "".join(inputs["reverse"]) and "qq" not in "".join(inputs["forward"])
