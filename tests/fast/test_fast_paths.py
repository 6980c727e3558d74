"""Each fast path against stock transformers."""

import itertools
import random

import pytest
import torch

from hf_semisup.decoding import latents
from hf_semisup.decoding.backends import has_fast_path
from hf_semisup.decoding.latents import LiveSearch
from hf_semisup.decoding.scoring import log_probs
from hf_semisup.decoding.search import search
from hf_semisup.decoding.translation import translate
from hf_semisup.fast import backend, output_layer
from hf_semisup.fast.beam import best_continuations
from hf_semisup.fast.indexed_cache import IndexedCache
from hf_semisup.fast.kernels import dropout
from hf_semisup.fast.masked_cache import MaskedCache
from hf_semisup.fast.next_tokens import NextTokens
from hf_semisup.fast.packing import Packing
from hf_semisup.hardware import best_device
from hf_semisup.models.lora import add_adapters
from hf_semisup.models.tokens import padded
from tests.tiny import (
    FAMILIES,
    SENTENCES,
    Stock,
    assert_close,
    autograd_gradient,
    lines,
    packed_log_probs,
    random_direction,
    step_gradient,
    stock_log_probs,
)

INPUTS = {"padded": SENTENCES, "unpadded": ["the cat sat", "the dog sat", "the cat ran"]}


@pytest.fixture(params=FAMILIES)
def direction(request):
    found = random_direction(request.param)
    found.model.to(best_device())
    assert has_fast_path(found)
    return found


def stock_beams(direction, source, limit, **settings):
    tokens = torch.tensor([source], device=direction.model.device)
    rows = direction.model.generate(tokens, max_length=limit + 1, **settings)[:, 1:].tolist()
    end = direction.tokenizer.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("score", [packed_log_probs, stock_log_probs])
def test_scores_and_gradients_equal_the_models_forward(direction, inputs, score):
    sources = [text for text in INPUTS[inputs] for _ in INPUTS[inputs]]
    targets = INPUTS[inputs] * len(INPUTS[inputs])
    examples = list(zip(direction.encode_sources(sources), direction.encode_targets(targets), strict=True))
    found, expected = score(direction, examples), Stock(direction.model, direction.tokenizer).score(sources, targets)[0]
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)
    incoming = torch.linspace(-1, 2, len(examples), device=found.device)
    assert_close(*(autograd_gradient(direction.model, scores @ incoming) for scores in (found, expected)))


def test_sentences_of_very_different_lengths_score_as_each_does_alone(direction, monkeypatch):
    monkeypatch.setattr("hf_semisup.fast.attention._LONGEST_PLAIN", 20)
    generator = random.Random(0)
    texts = [" ".join(generator.choices(["a", "cat", "the"], k=count)) for count in (1, 1, 2, 7, 17, 24)]
    sources, targets = texts + texts[:2], generator.choices(texts, k=8)
    examples = list(zip(direction.encode_sources(sources), direction.encode_targets(targets), strict=True))
    real = padded([source for source, _ in examples], 0)[1]
    assert len(Packing.of_sources(real, torch.zeros(1)).grids) > 1
    found = packed_log_probs(direction, examples)
    expected = torch.cat([stock_log_probs(direction, [example]) for example in examples])
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)
    assert_close(*(autograd_gradient(direction.model, scores.sum()) for scores in (found, expected)))


def test_dropout_and_layer_drop_act_where_the_models_own_do(direction, monkeypatch):
    """Each dropout gets a rate of its own, and in place of a random mask it bends its input by that rate."""

    def bent(inputs, p=0.5, training=True, inplace=False):
        return inputs + p * training * inputs.square().tanh()

    model = direction.model.cpu().train()
    rates = (rate / 100 for rate in itertools.count(1))
    for module in model.modules():
        getattr(module, "config", model.config)._attn_implementation = "eager"
        for name in ("p", "dropout", "activation_dropout"):
            if isinstance(vars(module).get(name), float):
                setattr(module, name, next(rates))
    model.get_encoder().layerdrop = 0.5
    for name in ("torch.nn.functional", "hf_semisup.fast.stack", "hf_semisup.fast.attention"):
        monkeypatch.setattr(f"{name}.dropout", bent)
    examples, found = (
        list(zip(direction.encode_sources(SENTENCES), direction.encode_targets(SENTENCES), strict=True)),
        [],
    )
    for score in (packed_log_probs, stock_log_probs):
        torch.manual_seed(0)  # which drops one layer of the two
        found.append(score(direction, examples))
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-4)
    model.eval()
    assert not torch.allclose(found[0], packed_log_probs(direction, examples))


def test_large_tables_gather_the_stock_gradient_over_several_passes(direction, monkeypatch):
    monkeypatch.setattr("hf_semisup.fast.kernels._LARGE_BYTES", 1)
    sources, gradients = direction.encode_sources(SENTENCES), []
    examples = [([direction.pad_token, *source], source) for source in sources]
    for score in (packed_log_probs, stock_log_probs):
        direction.model.zero_grad()
        for part in (examples[:2], examples[2:]):
            score(direction, part).sum().backward()
        gradients.append({name: one.grad for name, one in direction.model.named_parameters() if one.requires_grad})
    assert_close(*gradients)


def test_a_sampled_softmax_has_the_whole_sum_and_nearly_its_gradient_on_average():
    torch.manual_seed(0)
    weight, hidden, labels = (torch.randn(900, 4) / 2).requires_grad_(), torch.randn(3, 4), torch.tensor([899, 5, 5])
    whole = output_layer.OutputLayer(weight, 2 * torch.randn(900), 1.0)
    exact = (hidden @ weight.T + whole.bias).log_softmax(1)[range(3), labels]
    draws = [whole.sampled(labels, 102) for _ in range(500)]
    assert {len(smaller.weight) for smaller, _ in draws} == {128}
    found = torch.stack([smaller.token_log_probs(hidden, places, 0.0) for smaller, places in draws])
    torch.testing.assert_close((-found).exp().mean(0), (-exact).exp(), rtol=0.015, atol=0)
    gradients = [{"weight": torch.autograd.grad(one, weight)[0]} for one in (found.mean(0).sum(), exact.sum())]
    assert_close(*gradients, 0.01)
    assert whole.sampled(labels, 900)[0] is whole


def test_output_layer_in_blocks_equals_the_whole(direction, monkeypatch):
    monkeypatch.setattr(output_layer, "_CPU_LOGITS", (1, 1))
    monkeypatch.setattr(output_layer, "_GPU_LOGITS", (1, 1))
    monkeypatch.setattr(output_layer, "_MIN_ROWS", 16)
    examples = [(s, t) for s in direction.encode_sources(SENTENCES) for t in direction.encode_targets(SENTENCES)]
    found, expected = (score(direction, examples, 0.1).sum() for score in (packed_log_probs, stock_log_probs))
    assert_close(*(autograd_gradient(direction.model, total) for total in (found, expected)))


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 10, "num_return_sequences": 10, "early_stopping": True},
        {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 0.6},
        {"num_beams": 3, "num_return_sequences": 3, "early_stopping": "never", "no_repeat_ngram_size": 2},
        {"num_beams": 3, "num_return_sequences": 1, "forced_bos_token_id": 70, "bad_words_ids": [[1], [70, 71]]},
        {"num_beams": 1, "num_return_sequences": 1},
        {"num_beams": 2, "num_return_sequences": 2, "repetition_penalty": 1.5},
    ],
)
def test_search_finds_what_stock_generate_finds_for_each_sentence_alone(direction, inputs, settings):
    sources = direction.encode_sources(INPUTS[inputs])
    limits = [len(source) + 3 for source in sources]
    found = search(direction, sources, limits, direction.generation_settings(**settings))
    expected = [stock_beams(direction, *one, **settings) for one in zip(sources, limits, strict=True)]
    assert [[one.tokens for one in row] for row in found] == expected


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_products_and_rounded_shapes_change_no_result(direction, monkeypatch):
    sources = direction.encode_sources([f"{first} {second}" for first in SENTENCES for second in SENTENCES])
    settings, found = direction.generation_settings(num_beams=2, num_return_sequences=2), []
    for is_on in (False, True):
        monkeypatch.setattr("hf_semisup.fast.linear._HAS_WIDE_ONEDNN", is_on)
        beams = search(direction, sources, [len(source) // 2 for source in sources], settings)
        found.append([[one.tokens for one in row] for row in beams])
    assert found[0] == found[1]


def test_an_accelerators_cache_finds_the_same_beams(direction, monkeypatch):
    sources, found = direction.encode_sources(SENTENCES), []
    for cache in (IndexedCache, MaskedCache):
        monkeypatch.setattr("hf_semisup.fast.decoder.IndexedCache", cache)
        monkeypatch.setattr(f"{cache.__module__}._FIRST_STEPS", 2)
        settings = direction.generation_settings(num_beams=3, num_return_sequences=3)
        found.append([[one.tokens for one in row] for row in search(direction, sources, [3, 12, 8, 9, 1], settings)])
    assert found[0] == found[1]


@pytest.mark.parametrize("shift", [0, 200, -200])
def test_next_tokens_have_their_log_softmax_however_large_the_logits(shift):
    weight, bias, hidden = torch.randn(50, 4), torch.randn(50) + shift, torch.randn(3, 4)
    found = NextTokens(output_layer.OutputLayer(weight, bias, 0.5), False).log_probs(hidden)
    torch.testing.assert_close(found, (hidden / 2 @ weight.T + bias).log_softmax(1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("k", [1, 3])
def test_an_approximate_search_stays_near_the_exact_one(pair, corpus, monkeypatch, k):
    monkeypatch.setattr("hf_semisup.fast.linear._WORTH_INT8", 0)
    monkeypatch.setattr("hf_semisup.decoding.search._WORTH_APPROXIMATING", 0)
    direction, sentences = pair.directions["reverse"], lines(corpus / "mono.en")[:40]
    sources = direction.encode_sources(sentences)
    exact, found = (
        LiveSearch(direction, k, approximate=is_on).candidates(sentences, sources) for is_on in (False, True)
    )
    same = [(one[0], other[0]) for one, other in zip(found, exact, strict=True) if one[0].tokens == other[0].tokens]
    assert len(same) >= 32
    assert 0 < max(abs(one.log_prob - other.log_prob) for one, other in same) < 0.5


@pytest.mark.parametrize(("method", "expected"), [("autoencoder", {False}), ("round-trip", {True})])
def test_only_the_papers_method_needs_an_exact_search(pair, rows, corpus, tmp_path, monkeypatch, method, expected):
    asked = set()
    monkeypatch.setattr(latents, "search", lambda *given, approximate: asked.add(approximate) or search(*given))
    data = {"train_dataset": rows[:2], "target_monolingual": lines(corpus / "mono.en")[:2]}
    step_gradient(pair, tmp_path, data, method=method, k=2)
    assert asked == expected


@pytest.mark.parametrize("is_large", [False, True])
def test_a_search_sees_lora_adapters_and_copies_no_large_model(direction, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("hf_semisup.fast.backend._MOST_MERGED_WEIGHTS", 0)
        monkeypatch.delattr("peft.tuners.lora.Linear.get_delta_weight")
    add_adapters(direction.model, 2, None)
    for name, weight in direction.model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.2)
    [source], settings = direction.encode_sources(SENTENCES[:1]), {"num_beams": 2, "num_return_sequences": 2}
    [found] = search(direction, [source], [6], direction.generation_settings(**settings))
    assert [one.tokens for one in found] == stock_beams(direction, source, 6, **settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"renormalize_logits": True, "bad_words_ids": [[1]]}, {"forced_bos_token_id": 70}],
    ids=["plain", "OPUS-MT", "NLLB"],
)
@pytest.mark.parametrize("k", [1, 3])
def test_searched_log_probs_are_the_models_own(direction, settings, k):
    sources = direction.encode_sources(SENTENCES)
    settings = direction.generation_settings(num_beams=k, num_return_sequences=k, **settings)
    found = search(direction, sources, [8] * len(sources), settings)
    examples = [(source, one.tokens) for source, row in zip(sources, found, strict=True) for one in row]
    expected = stock_log_probs(direction, examples).tolist()
    assert [one.log_prob for row in found for one in row] == pytest.approx(expected, abs=1e-3)


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    direction, sizes, whole = random_direction("marian"), [], backend._search
    sources, settings = direction.encode_sources(SENTENCES), direction.generation_settings(num_beams=2)
    expected = [row[0].tokens for row in search(direction, sources, [6] * len(sources), settings)]

    def limited(*given):
        sizes.append(len(given[-3]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError
        return whole(*given)

    monkeypatch.setattr(backend, "_search", limited)
    most = 2
    assert [row[0].tokens for row in search(direction, sources, [6] * len(sources), settings)] == expected
    assert sizes == [5, 2, 2, 1]
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        search(direction, sources, [6] * len(sources), settings)


def test_banned_tokens_never_appear(direction):
    sources = direction.encode_sources(SENTENCES)
    limits = [6] * len(sources)
    used = {
        token
        for row in search(direction, sources, limits, direction.generation_settings(num_return_sequences=1))
        for token in row[0].tokens
    }
    direction.model.generation_config.suppress_tokens = sorted(used)
    again = search(direction, sources, limits, direction.generation_settings(num_return_sequences=1))
    assert not used & {token for row in again for token in row[0].tokens}


def test_trained_latents_and_translations_equal_stock(pair, corpus):
    direction, sentences = pair.to(best_device()).directions["reverse"], lines(corpus / "mono.en")[:24]
    found = LiveSearch(direction, 10).candidates(sentences, direction.encode_sources(sentences))
    expected = Stock(direction.model, direction.tokenizer).latents(sentences, 10)
    assert [list(dict.fromkeys(one.text for one in row if one.ended and one.text)) for row in found] == [
        list(filter(None, row)) for row in expected
    ]
    stock = direction.model.generate(
        **direction.tokenizer(sentences, padding=True, return_tensors="pt").to(pair.device)
    )
    assert translate(direction, sentences) == direction.tokenizer.batch_decode(stock, skip_special_tokens=True)


@pytest.mark.parametrize("vocabulary", [7, 600, 6_000, 32_128])
def test_two_level_top_k_is_top_k(vocabulary, monkeypatch):
    monkeypatch.setattr("hf_semisup.fast.beam._WORTH_MORE_KERNELS", 0)
    generator = torch.Generator().manual_seed(vocabulary)
    scores, beams = torch.randn(5, 4, vocabulary, generator=generator), torch.randn(5, 4, generator=generator)
    scores[0, 0, -1] = 9
    scores, beams = scores.to(best_device()), beams.to(best_device())
    values, parents, tokens = best_continuations(scores, beams, 8)
    expected = (scores + beams[..., None]).flatten(1).topk(8)
    assert torch.equal(values, expected.values)
    assert torch.equal(parents * vocabulary + tokens, expected.indices)


def test_search_ignores_dropout_and_gives_training_mode_back():
    direction = random_direction("marian", dropout=0.3)
    sources = direction.encode_sources(SENTENCES)
    expected = LiveSearch(direction, 3).candidates(SENTENCES, sources)
    direction.model.train()
    assert LiveSearch(direction, 3).candidates(SENTENCES, sources) == expected
    with pytest.raises(IndexError):
        LiveSearch(direction, 3).candidates(["x"], [[10**6]])
    assert all(module.training for module in direction.model.modules())
    assert direction.model.config._attn_implementation == "sdpa"


def test_sampled_latents_vary_with_the_seed(pair, corpus):
    direction, sentences = pair.directions["reverse"], lines(corpus / "mono.en")[:8]

    def sample(seed):
        torch.manual_seed(seed)
        return LiveSearch(direction, 3, sampled=True).candidates(sentences, direction.encode_sources(sentences))

    assert sample(0) == sample(0) != sample(1)
    assert all(len(row) == 3 for row in sample(0))


def test_a_model_that_differs_from_its_family_takes_the_stock_path():
    direction = random_direction("bart")
    direction.model.lm_head.register_forward_hook(lambda module, inputs, output: output * 2)
    assert not has_fast_path(direction)
    examples = list(zip(direction.encode_sources(SENTENCES), direction.encode_targets(SENTENCES), strict=True))
    expected = Stock(direction.model, direction.tokenizer).score(SENTENCES, SENTENCES)[0]
    torch.testing.assert_close(log_probs(direction, examples), expected)


@pytest.mark.parametrize("fault", ["raises", "misleads"])
def test_a_fault_in_the_fast_search_alone_means_the_stock_path(monkeypatch, caplog, fault):
    def faulty(log_probs, scores, count):
        if fault == "raises":
            raise RuntimeError("no kernel")
        return best_continuations(log_probs.roll(1, 2), scores, count)

    monkeypatch.setattr("hf_semisup.fast.beam.best_continuations", faulty)
    direction = random_direction("marian")
    sources, settings = direction.encode_sources(SENTENCES), direction.generation_settings(num_beams=2)
    found = search(direction, sources, [6] * len(sources), settings)
    assert [[one.tokens for one in row] for row in found] == [
        stock_beams(direction, one, 6, num_beams=2) for one in sources
    ]
    assert "slower stock path" in caplog.text


def test_the_fast_path_can_be_turned_off(pair, rows, corpus, tmp_path, monkeypatch):
    data, texts = {"train_dataset": rows[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}, [rows[0]["zh"]]
    calls, run_packed = [], backend.run_packed
    monkeypatch.setattr(backend, "run_packed", lambda *given, **named: calls.append(1) or run_packed(*given, **named))
    slow = step_gradient(pair, tmp_path / "stock", data, fast_path=False)[0], pair.translate(texts, fast_path=False)
    assert not calls
    assert pair.translate(texts) == slow[1] and calls
    assert_close(step_gradient(pair, tmp_path / "fast", data)[0], slow[0])


def test_dropout_keeps_the_mean_and_follows_the_seed():
    torch.manual_seed(0)
    found = dropout(torch.ones(200_000), 0.25)
    assert (found == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    assert found.mean() == pytest.approx(1, abs=0.01)
    assert not torch.equal(dropout(torch.ones(200_000), 0.25), found)
    torch.manual_seed(0)
    assert torch.equal(dropout(torch.ones(200_000), 0.25), found)
