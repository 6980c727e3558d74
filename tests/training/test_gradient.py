"""The gradient that reaches a real optimiser, against answers that share no code with ours."""

import itertools
import json
from statistics import NormalDist, fmean, pstdev

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from benchmarks.textbook import autoencoder, round_trip_scores
from hf_semisup import TranslationPair
from hf_semisup.models.direction import Direction
from tests.tiny import (
    PLAIN_STEP,
    ROOT,
    Stock,
    assert_close,
    autograd_gradient,
    launch_two,
    lines,
    pin_latents,
    random_model,
    step_gradient,
    weights,
)


def plain(pair):
    return [Stock(direction.model, direction.tokenizer) for direction in pair.directions.values()]


def supervised(pair, rows):
    forward, reverse = plain(pair)
    sources, targets = ([row[language] for row in rows] for language in pair.languages)
    return forward.nll(sources, targets) + reverse.nll(targets, sources)


@pytest.fixture
def data(rows, corpus):
    return {
        "train_dataset": rows[:8],
        "target_monolingual": lines(corpus / "mono.en")[:8],
        "source_monolingual": lines(corpus / "mono.zh")[:8],
    }


EIGHT = {"per_device_train_batch_size": 8, "monolingual_batch_size": 8}
# The first step has a rate of 0. It gives the sentence weights their scale.
SECOND_STEP = {"max_steps": 2, "warmup_steps": 1, "lr_scheduler_type": "constant_with_warmup"}


def test_gradient_is_that_of_the_sum_over_every_latent(tmp_path):
    backend = Tokenizer(models.WordLevel({"</s>": 0, "a": 1, "b": 2, "<pad>": 3}, unk_token="a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 0)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", pad_token="<pad>")
    # With five positions a latent has at most four words, so a beam of 64 holds them all.
    forward, reverse = (random_model("marian", tokenizer, seed, max_position_embeddings=5) for seed in (1, 2))
    reverse.generation_config.suppress_tokens = [3]
    pair = TranslationPair(Direction(forward, tokenizer, "x", "y"), Direction(reverse, tokenizer, "y", "x"))
    rows, sentences = [{"x": "a b", "y": "b"}, {"x": "b", "y": "a a b"}], ["b a", "a b b"]

    every = [" ".join(words) for length in range(1, 5) for words in itertools.product("ab", repeat=length)]
    reconstructor, translator = plain(pair)
    total = 0
    for sentence in sentences:
        repeated = [sentence] * len(every)
        total -= (
            (translator.score(repeated, every)[0].exp() * reconstructor.score(every, repeated)[0].exp()).sum().log()
        )
    loss = supervised(pair, rows) + 3.0 * total / 7

    data = {"train_dataset": rows, "target_monolingual": sentences}
    options = {"method": "autoencoder", "k": 64, "target_weight": 3.0, "per_device_train_batch_size": 2}
    options |= {"monolingual_batch_size": 2, "label_smoothing_factor": 0, "weight_decay": 0}
    found, log = step_gradient(pair, tmp_path, data, **options)
    assert_close(found, autograd_gradient(pair, loss))
    assert log["loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"slice_tokens": 40}, {"activation_checkpointing": True}])
def test_gradient_is_autograd_of_the_logsumexp_form(pair, data, tmp_path, options):
    forward, reverse = plain(pair)
    target = autoencoder(reverse, forward, data["target_monolingual"], 10)
    source = autoencoder(forward, reverse, data["source_monolingual"], 10)
    loss = supervised(pair, data["train_dataset"]) + 0.1 * target + 0.7 * source
    found, log = step_gradient(pair, tmp_path, data, method="autoencoder", source_weight=0.7, **EIGHT, **options)
    assert_close(found, autograd_gradient(pair, loss))
    assert (log["target_loss"], log["source_loss"]) == pytest.approx((target.item(), source.item()), rel=1e-4)
    assert log["target_effective_latents"] > 1.1  # or the posterior would not be put to the test


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_the_models_length_penalty_changes_nothing(pair, data, tmp_path, penalty):
    expected, _ = step_gradient(pair, tmp_path / "a", data, method="autoencoder", k=4, **EIGHT)
    for direction in pair.directions.values():
        direction.model.generation_config.length_penalty = penalty
    assert_close(step_gradient(pair, tmp_path / "b", data, method="autoencoder", k=4, **EIGHT)[0], expected)


def test_mean_sampled_gradient_is_the_exact_one(pair, data, tmp_path):
    forward, reverse = plain(pair)
    there, back, counts, _ = round_trip_scores(reverse, forward, data["target_monolingual"], 3)
    least_certain = data["target_monolingual"][((there + back).softmax(1).amax(1) + ~counts.all(1)).argmin()]
    data = {"train_dataset": data["train_dataset"][:1], "target_monolingual": [least_certain]}
    options = {"method": "autoencoder", "k": 3, "target_weight": 1.0, "per_device_train_batch_size": 1}
    exact, _ = step_gradient(pair, tmp_path / "exact", data, **options)

    there, back, counts, tokens = round_trip_scores(reverse, forward, data["target_monolingual"], 3)
    assert counts.all()
    joint = (there + back)[0]
    outcomes = []
    for score in joint:
        loss = supervised(pair, data["train_dataset"]) - score / tokens
        named = {name: value for name, value in pair.named_parameters() if value.requires_grad}
        found = torch.autograd.grad(loss, list(named.values()), retain_graph=True, materialize_grads=True)
        outcomes.append(torch.cat([one.flatten() for one in found]))
    outcomes, posterior = torch.stack(outcomes), joint.detach().softmax(0)
    flat = torch.cat([one.flatten() for one in exact.values()])
    torch.testing.assert_close(posterior @ outcomes, flat, atol=1e-4, rtol=1e-3)

    # How much of each latent's gradient a step took.
    def shares(seed, samples):
        found, _ = step_gradient(
            pair, tmp_path / f"{seed}-{samples}", data, posterior_samples=samples, seed=seed, **options
        )
        flat = torch.cat([one.flatten() for one in found.values()])
        return torch.linalg.lstsq(outcomes.T.double(), flat.double()[:, None]).solution[:, 0].float()

    single = shares(0, 1)
    torch.testing.assert_close(single, torch.eye(3)[single.argmax()], atol=1e-3, rtol=0)
    torch.testing.assert_close(shares(0, 4_096), posterior, atol=0.03, rtol=0)
    assert posterior.max() < 0.95


def test_label_smoothing_changes_the_gradient_but_not_the_posterior(pair, data, tmp_path):
    class Smoothed(Stock):
        def score(self, inputs, outputs):
            batch = self.tokenizer(inputs, text_target=outputs, padding=True, return_tensors="pt")
            batch["labels"][batch["labels"] == self.tokenizer.pad_token_id] = -100
            logits = self.model(**batch).logits.transpose(1, 2)
            each = torch.nn.functional.cross_entropy(logits, batch["labels"], label_smoothing=0.2, reduction="none")
            return -each.sum(1), (batch["labels"] != -100).sum(1)

    forward, reverse = plain(pair.double())
    smooth_forward, smooth_reverse = (Smoothed(one.model, one.tokenizer) for one in (forward, reverse))
    sentences, (sources, targets) = (
        data["target_monolingual"],
        ([r[c] for r in data["train_dataset"]] for c in ("zh", "en")),
    )
    there, back, counts, tokens = round_trip_scores(reverse, forward, sentences, 4)
    posterior = (there + back).where(counts, -torch.inf).softmax(1).detach()
    there, back, _, _ = round_trip_scores(smooth_reverse, smooth_forward, sentences, 4)
    loss = smooth_forward.nll(sources, targets) + smooth_reverse.nll(targets, sources)
    loss -= 0.1 * (posterior * (there + back)).sum() / tokens
    options = {"method": "autoencoder", "k": 4, "source_weight": 0, "label_smoothing_factor": 0.2}
    assert_close(step_gradient(pair, tmp_path, data, **options, **EIGHT)[0], autograd_gradient(pair, loss))


@pytest.mark.parametrize(
    ("method", "options", "translator", "reconstructor"),
    [
        ("supervised", {}, 0, 0),
        ("back-translation", {}, 0, 1),
        ("iterative-back-translation", {}, 0, 1),
        ("self-training", {"student_noise": 0}, 1, 0),
        ("autoencoder", {"k": 1}, 0.1, 0.1),
        ("autoencoder", {"k": 1, "translator_weight": 2, "reconstructor_weight": 5}, 0.2, 0.5),
        ("iterative-back-translation", {"target_weight": 0.25}, 0, 0.25),
    ],
)
def test_each_method_reaches_its_own_models(pair, data, tmp_path, method, options, translator, reconstructor):
    del data["source_monolingual"]
    forward, reverse = plain(pair)
    there, back, counts, tokens = round_trip_scores(reverse, forward, data["target_monolingual"], 1)
    assert counts.any()
    loss = supervised(pair, data["train_dataset"]) - (translator * there + reconstructor * back)[counts].sum() / tokens
    found, _ = step_gradient(pair, tmp_path, data, method=method, synthetic_tag="", **EIGHT, **options)
    assert_close(found, autograd_gradient(pair, loss))


def as_searched(translator, sentence):
    """The log-probabilities and lengths of four beams, in the search's own tokens."""
    [beams], _ = translator.beams([sentence], 4)
    logits = translator.model(**translator.encoded([sentence] * 4), decoder_input_ids=beams[:, :-1]).logits
    ends = beams[:, 1:] == translator.tokenizer.eos_token_id
    real = ends.cumsum(1) == ends.long()
    return (logits.log_softmax(2).gather(2, beams[:, 1:, None])[..., 0] * real).sum(1), real.sum(1)


@pytest.mark.parametrize("calibrated", [False, True])
def test_default_method_teaches_only_the_reconstructor_by_the_posterior(pair, data, tmp_path, calibrated):
    del data["source_monolingual"]
    forward, reverse = plain(pair)
    _, back, counts, tokens = round_trip_scores(reverse, forward, data["target_monolingual"], 4)
    there, lengths = map(
        torch.stack, zip(*(as_searched(reverse, one) for one in data["target_monolingual"]), strict=True)
    )
    scores = 2 * (there + 0.4 * back + 0.2 * lengths) if calibrated else there + back
    posterior = scores.detach().where(counts, -torch.inf).softmax(1)
    loss = supervised(pair, data["train_dataset"]) - (posterior * back)[counts].sum() / tokens
    options = {"k": 4, "posterior_samples": 0, "synthetic_tag": "", "calibrated_posterior": calibrated}
    found, _ = step_gradient(pair, tmp_path, data, **options, **EIGHT)
    assert_close(found, autograd_gradient(pair, loss))


@pytest.mark.parametrize(("samples", "tolerance"), [(0, 1e-4), (4_096, 2e-2)])
def test_a_sentence_is_weighed_by_its_round_trip_among_the_last_steps(pair, data, tmp_path, samples, tolerance):
    del data["source_monolingual"]
    (forward, reverse), sentences = plain(pair), data["target_monolingual"]
    _, back, counts, tokens = round_trip_scores(reverse, forward, sentences, 4)
    there, lengths = map(torch.stack, zip(*(as_searched(reverse, one) for one in sentences), strict=True))
    posterior = (there + back).detach().where(counts, -torch.inf).softmax(1)
    own = torch.tensor([[len(row)] for row in forward.tokenizer(text_target=sentences).input_ids])
    scores = (posterior * (there + back) / (lengths + own)).where(counts, 0).sum(1).tolist()
    normal = NormalDist(fmean(scores), pstdev(scores))
    weights = torch.tensor([[0.25 + 1.5 * normal.cdf(score)] for score in scores])
    assert weights.max() > 2 * weights.min()
    loss = supervised(pair, data["train_dataset"]) - (weights * posterior * back)[counts].sum() / tokens
    options = {"posterior_samples": samples, "synthetic_tag": "", "calibrated_posterior": False}
    found, _ = step_gradient(pair, tmp_path, data, **options, **EIGHT, **SECOND_STEP)
    assert_close(found, autograd_gradient(pair, loss), tolerance)


def test_synthetic_pairs_are_tagged_and_weighted_apart(pair, rows, tmp_path):
    forward, _ = plain(pair)
    made = rows[20:28]
    loss = supervised(pair, rows[:8]) + 0.3 * forward.nll([f"<bt> {r['zh']}" for r in made], [r["en"] for r in made])
    data = {"train_dataset": rows[:8], "synthetic_dataset": made}
    found, _ = step_gradient(pair, tmp_path, data, synthetic_weight=0.3, synthetic_tag="<bt>", **EIGHT)
    assert_close(found, autograd_gradient(pair, loss))


def test_latents_are_tagged_for_the_reconstructor(pair, data, tmp_path):
    del data["source_monolingual"]
    forward, reverse = plain(pair)
    sentences = data["target_monolingual"]
    tagged = [f"<bt> {text}" for [text] in reverse.latents(sentences, 1)]
    loss = supervised(pair, data["train_dataset"]) + forward.nll(tagged, sentences)
    found, _ = step_gradient(pair, tmp_path, data, method="back-translation", synthetic_tag="<bt>", **EIGHT)
    assert_close(found, autograd_gradient(pair, loss))


def same_losses(log, expected):
    names = [name for name in expected if name.endswith(("loss", "rate", "ratio", "latents"))]
    assert {name: log[name] for name in names} == pytest.approx({name: expected[name] for name in names}, rel=1e-4)


@pytest.mark.parametrize("method", ["autoencoder", "round-trip"])
def test_accumulation_changes_neither_gradient_nor_log(pair, data, tmp_path, method):
    expected, expected_log = step_gradient(pair, tmp_path / "whole", data, method=method, **EIGHT, **SECOND_STEP)
    split = {"per_device_train_batch_size": 2, "monolingual_batch_size": 2, "gradient_accumulation_steps": 4}
    found, log = step_gradient(pair, tmp_path / "split", data, method=method, **split, **SECOND_STEP)
    assert_close(found, expected)
    same_losses(log, expected_log)


def test_two_processes_give_the_gradient_log_and_scores_of_one(pair, trained, data, dev, tmp_path):
    cases = {
        "exact": {"method": "autoencoder"},
        "sampled": {"method": "round-trip", "translator_weight": 1, **SECOND_STEP},
        "one_weight_off": {
            "method": "self-training",
            "source_weight": 0,
            "student_noise": 0,
            "activation_checkpointing": True,
        },
    }
    data["eval_dataset"] = dev[:7]
    split = PLAIN_STEP | {
        "per_device_train_batch_size": 2,
        "monolingual_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "per_device_eval_batch_size": 2,
    }
    job = {
        "model": str(trained),
        "data": data,
        "runs": {str(tmp_path / name): split | one for name, one in cases.items()},
    }
    (tmp_path / "job.json").write_text(json.dumps(job))
    launch_two(ROOT / "tests/training/ranks.py", tmp_path / "job.json")

    for name, options in cases.items():
        expected, expected_log = step_gradient(pair, tmp_path / f"{name}-alone", data, **options, **EIGHT)
        after = weights(TranslationPair.from_pretrained(tmp_path / name))
        assert_close({key: value - after[key] for key, value in weights(pair).items()}, expected)
        history = json.loads((tmp_path / name / "history.json").read_text())["log"]
        same_losses(next(entry for entry in history if "loss" in entry), expected_log)
        two, one = (json.loads((tmp_path / run / "results.json").read_text()) for run in (name, f"{name}-alone"))
        for score in ("bleu", "chrf", "loss"):
            assert two["before"]["dev"]["zh-en"][score] == pytest.approx(one["before"]["dev"]["zh-en"][score], rel=1e-5)
        assert len(lines(tmp_path / name / "translations/dev.zh-en.txt")) == 7


@pytest.mark.parametrize("samples", [0, 256])  # rounding could turn a single draw to another latent
def test_bf16_gives_every_parameter_its_gradient(pair, data, tmp_path, monkeypatch, samples):
    pin_latents(monkeypatch)
    options = {"posterior_samples": samples, "k": 2, "translator_weight": 1, **EIGHT}
    exact, _ = step_gradient(pair, tmp_path / "fp32", data, **options)
    found, _ = step_gradient(pair, tmp_path / "bf16", data, bf16=True, **options)
    for name, gradient in exact.items():
        if gradient.norm() > 1e-3:
            assert torch.cosine_similarity(found[name].flatten(), gradient.flatten(), dim=0) > 0.9, name
    assert any(not torch.equal(found[name], exact[name]) for name in exact)
