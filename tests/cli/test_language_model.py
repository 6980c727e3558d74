import json
import random

import pytest
import sacrebleu
import torch
from filelock import FileLock
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from hf_semisup.evaluation.reranking import WEIGHTS
from hf_semisup.models.language_model import LanguageModel
from tests.tiny import SENTENCES, cli, lines, small_tokenizer


@pytest.fixture(scope="session")
def language_model(shared, corpus):
    folder = shared / "language-model"
    with FileLock(shared / "language-model.lock"):
        if not folder.exists():
            status, _, errors = cli("train-lm", corpus / "train.en", folder, "--max_steps", 25)
            assert status == 0, errors
    return folder


def stock_log_prob(folder, text):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokens = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)]])
    return -model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1)


def test_a_trained_model_prefers_sentences_to_their_shuffled_words(language_model, dev):
    sentences = [row["en"] for row in dev]
    shuffled = [" ".join(random.Random(0).sample(text.split(), len(text.split()))) for text in sentences]
    score = LanguageModel.load(language_model).log_probs
    assert all(good > bad for good, bad in zip(score(sentences), score(shuffled), strict=True))


def test_any_causal_model_gives_its_stock_scores(tmp_path):
    tokenizer = small_tokenizer()
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, max_position_embeddings=64, **size)
    AutoModelForCausalLM.from_config(settings).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    *found, too_long = LanguageModel.load(tmp_path).log_probs([*SENTENCES, SENTENCES[0], "a dog " * 100])
    assert found == pytest.approx([stock_log_prob(tmp_path, text) for text in (*SENTENCES, SENTENCES[0])], rel=1e-4)
    assert too_long < min(found)


def test_the_weight_with_the_best_dev_bleu_reranks(translated, language_model, corpus, dev):
    text, options = "\n".join(row["zh"] for row in dev), ["--language_model", language_model]
    lists = list(map(json.loads, translated(text, *options, "--language_model_weight", 2, "--n_best", 10)))
    first = lists[0][0]
    assert first["language_model_log_prob"] == pytest.approx(stock_log_prob(language_model, first["text"]), rel=1e-4)
    assert first["score"] == pytest.approx((first["log_prob"] + 2 * first["language_model_log_prob"]) / first["tokens"])

    def best(weight):
        def score(one):
            return (one["log_prob"] + weight * one["language_model_log_prob"]) / one["tokens"]

        return [max(found, key=score)["text"] for found in lists]

    assert best(0) != best(2) == [found[0]["text"] for found in lists]
    weight = max(WEIGHTS, key=lambda one: sacrebleu.corpus_bleu(best(one), [lines(corpus / "dev.en")]).score)
    assert translated(f"\n{text}", *options, "--dev", corpus / "dev") == ["", *best(weight)]


def test_mistakes_are_named(language_model, trained, corpus, tmp_path):
    translate = ["translate", trained / "forward", "--language_model"]
    assert "goes with --dev" in cli(*translate, language_model)[2]
    assert "not a causal one" in cli(*translate, trained / "reverse", "--language_model_weight", 1)[2]
    assert "is not empty" in cli("train-lm", corpus / "mono.en", language_model)[2]
    assert "21 found in dev" in cli("train-lm", corpus / "dev.en", tmp_path, "--held_out", corpus / "dev.en")[2]
