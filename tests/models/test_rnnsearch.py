import json
import sys

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM

from benchmarks.textbook import autoencoder
from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.models.new.rnnsearch.configuration import RNNSearchConfig
from tests.tiny import Stock, assert_close, autograd_gradient, cli, config, lines, run, step_gradient

TOKENS = {"pad_token_id": 1, "eos_token_id": 0, "decoder_start_token_id": 0}


@pytest.fixture
def model():
    torch.manual_seed(0)
    settings = RNNSearchConfig(vocab_size=20, hidden_size=6, initializer_range=0.8, **TOKENS)
    return AutoModelForSeq2SeqLM.from_config(settings).eval()


def gru(weights, suffix, inputs, state):
    given, held = (
        (weights[f"weight_{kind}{suffix}"] @ vector + weights[f"bias_{kind}{suffix}"]).chunk(3)
        for kind, vector in (("ih", inputs), ("hh", state))
    )
    reset, update = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    return (1 - update) * (given[2] + reset * held[2]).tanh() + update * state


def by_the_equations(model, source, inputs):
    """One sentence, one word and one annotation at a time."""
    table, decoder = model.get_input_embeddings().weight, model.decoder
    reading, writing = (dict(part.gru.named_parameters()) for part in (model.encoder, decoder))

    def read(tokens, suffix):
        states = [torch.zeros(6)]
        for token in tokens:
            states.append(gru(reading, suffix, table[token] * 6**0.5, states[-1]))
        return states[1:]

    backward = read(source[::-1], "_l0_reverse")[::-1]
    annotations = [torch.cat(both) for both in zip(read(source, "_l0"), backward, strict=True)]
    state, logits = decoder.first_state(backward[0]).tanh(), []
    for token in inputs:
        energies = torch.cat([decoder.energy((decoder.query(state) + decoder.key(one)).tanh()) for one in annotations])
        context = sum(share * one for share, one in zip(energies.softmax(0), annotations, strict=True))
        state = gru(writing, "", torch.cat([table[token] * 6**0.5, context]), state)
        logits.append(table @ decoder.maxout(torch.cat([state, context, table[token] * 6**0.5])).view(2, 6).amax(0))
    return torch.stack(logits)


@pytest.mark.parametrize("short", [[7, 0, 1, 1], [1, 1, 7, 0]], ids=["right", "left"])
def test_logits_follow_the_equations_with_padding_on_either_side(model, short):
    sources, labels = torch.tensor([[4, 5, 6, 0], short]), torch.tensor([[8, 9, 0], [3, 0, -100]])
    found = model(input_ids=sources, attention_mask=sources != 1, labels=labels)
    expected = by_the_equations(model, [4, 5, 6, 0], [0, 8, 9]), by_the_equations(model, [7, 0], [0, 3])
    torch.testing.assert_close((found.logits[0], found.logits[1, :2]), expected)
    torch.testing.assert_close(found.loss, torch.nn.functional.cross_entropy(torch.cat(expected), labels.flatten()[:5]))


@pytest.mark.parametrize("beams", [1, 4])
def test_generating_with_the_cache_equals_generating_without(model, beams):
    sources = torch.tensor([[4, 5, 6, 0], [7, 0, 1, 1]])
    settings = {"num_beams": beams, "num_return_sequences": beams, "max_new_tokens": 8, "min_new_tokens": 6}
    settings |= {"attention_mask": sources != 1, "output_logits": True, "return_dict_in_generate": True}
    steps = []
    model.decoder.register_forward_pre_hook(lambda _, given: steps.append(given[0].shape[1]))
    cached = model.generate(sources, **settings)
    assert set(steps) == {1}
    plain = model.generate(sources, use_cache=False, **settings)
    torch.testing.assert_close((cached.sequences, cached.logits), (plain.sequences, plain.logits))


@pytest.mark.parametrize("first", ["import hf_semisup", "from transformers import AutoModelForSeq2SeqLM"])
def test_the_auto_classes_load_it_whichever_is_imported_first(model, tmp_path, first):
    model.save_pretrained(tmp_path)
    script = f"""{first}
import hf_semisup, torch
from transformers import AutoModelForSeq2SeqLM
model = AutoModelForSeq2SeqLM.from_pretrained({str(tmp_path)!r})
print(model.generate(torch.tensor([[4, 0]]), max_new_tokens=5).tolist())
"""
    expected = model.generate(torch.tensor([[4, 0]]), max_new_tokens=5).tolist()
    assert json.loads(run(sys.executable, "-c", script)) == expected


def test_it_learns_and_gets_the_textbook_gradient_of_the_autoencoder(rows, tmp_path):
    new = TranslationPair.from_scratch(
        rows, "zh", "en", architecture="rnnsearch", sharing="none", width=16, dropout=0.0
    )
    args = config(tmp_path / "out", max_steps=50, per_device_train_batch_size=4, learning_rate=0.04)
    trainer = SemiSupervisedTrainer(new, args, train_dataset=rows[:4])
    trainer.train()
    assert trainer.predict(rows[:4]).metrics["test_bleu"] > 50

    pair = TranslationPair.from_pretrained(tmp_path / "out")
    forward, reverse = (Stock(one.model, one.tokenizer) for one in pair.directions.values())
    chinese, english = ([row[language] for row in rows[:4]] for language in pair.languages)
    loss = forward.nll(chinese, english) + reverse.nll(english, chinese) + autoencoder(reverse, forward, english, 3)
    data = {"train_dataset": rows[:4], "target_monolingual": english}
    options = {"method": "autoencoder", "k": 3, "target_weight": 1, "per_device_train_batch_size": 4}
    assert_close(step_gradient(pair, tmp_path / "step", data, **options)[0], autograd_gradient(pair, loss))


def test_the_command_builds_it_and_export_says_why_not(corpus, tmp_path):
    command = ["train", "--source_lang", "zh", "--target_lang", "en", "--data", corpus, "--architecture", "rnnsearch"]
    command += ["--width", 8, "--max_steps", 2, "--per_device_train_batch_size", 2, "--generation_max_length", 4]
    assert "one encoder layer" in cli(*command, "--encoder_layers", 2, "--output_dir", tmp_path / "deep")[2]
    assert "slice_tokens" in cli(*command, "--gradient_checkpointing", "--output_dir", tmp_path / "deep")[2]
    status, _, errors = cli(*command, "--bf16", "true", "--output_dir", tmp_path)
    assert status == 0, errors
    assert json.loads((tmp_path / "reverse/config.json").read_text())["model_type"] == "rnnsearch"
    assert len(lines(tmp_path / "translations/test.zh-en.txt")) == 12
    assert "no recurrent models" in cli("export", tmp_path / "forward", tmp_path / "fast")[2]
