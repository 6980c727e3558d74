"""Word and subword dropout."""

import pytest
import torch
from tokenizers.models import Unigram

from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.models.subword_dropout import with_merges_undone
from tests.tiny import (
    SENTENCES,
    assert_close,
    config,
    lines,
    packed_log_probs,
    random_direction,
    step_gradient,
    stock_log_probs,
)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_split_tokens_spell_the_same_text_as_often_as_asked(pair, rows, rate):
    direction = pair.directions["reverse"]
    texts = [row[language] for row in rows for language in row] + ["né 🙂"]
    whole = direction.encode_sources(texts)
    split = [with_merges_undone(direction.tokenizer, tokens, rate, str(n)) for n, tokens in enumerate(whole)]
    assert direction.decode(split) == texts and split != whole
    [[word, _]] = direction.encode_sources(["the"])
    kept = [with_merges_undone(direction.tokenizer, [word], rate, str(seed)) == [word] for seed in range(2_000)]
    assert sum(kept) / len(kept) == pytest.approx(1 - rate, abs=0.03)
    assert direction.tokenizer.convert_ids_to_tokens(with_merges_undone(direction.tokenizer, [word], 1, ""))[1:] == [
        *"the"
    ]


@pytest.mark.parametrize("score", [packed_log_probs, stock_log_probs])
def test_hidden_words_are_read_as_padding_and_still_predicted(score):
    direction = random_direction("marian")
    source, target = direction.encode_sources(SENTENCES[2:3])[0], direction.encode_targets(SENTENCES[:1])[0]
    padding, start = direction.pad_token, direction.start_token
    logits = direction.model(
        input_ids=torch.full((1, len(source)), padding),
        decoder_input_ids=torch.tensor([[start] + [padding] * (len(target) - 1)]),
    ).logits[0]
    expected = logits.log_softmax(1)[range(len(target)), target].sum()
    torch.testing.assert_close(score(direction, [(source, target)], word_dropout=1.0)[0], expected)


@pytest.mark.parametrize("name", ["word_dropout", "subword_dropout"])
def test_only_the_parallel_text_is_disturbed(pair, rows, corpus, tmp_path, name):
    data = {"train_dataset": rows[:8], "target_monolingual": lines(corpus / "mono.en")[:8]}
    clean, noisy = (step_gradient(pair, tmp_path / str(rate), data, **{name: rate})[1] for rate in (0.0, 0.5))
    assert noisy["reverse_loss"] > clean["reverse_loss"]
    assert noisy["target_loss"] == clean["target_loss"]


def test_splits_do_not_depend_on_how_a_step_is_divided(pair, rows, tmp_path):
    ways = ({"per_device_train_batch_size": 8}, {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4})
    data = {"train_dataset": rows[:8]}
    assert_close(*(step_gradient(pair, tmp_path / str(len(way)), data, subword_dropout=0.5, **way)[0] for way in ways))


def test_only_long_runs_of_new_models_have_them_by_default(pair, rows, tmp_path):
    new = TranslationPair.from_scratch(rows, "zh", "en", width=8)
    for model, options, rate in ((new, {}, 0.1), (new, {"max_steps": 5}, 0), (pair, {"num_train_epochs": 50}, 0)):
        args = SemiSupervisedTrainer(model, config(tmp_path, **options), train_dataset=rows).args
        assert args.word_dropout == args.subword_dropout == rate


def test_a_tokenizer_without_merges_is_refused(pair, rows, tmp_path):
    backend = pair.directions["forward"].tokenizer.backend_tokenizer
    backend.model = Unigram([(token, -1.0) for token in sorted(backend.get_vocab(), key=backend.token_to_id)], 1, True)
    with pytest.raises(InputError, match="byte-pair"):
        SemiSupervisedTrainer(pair, config(tmp_path, subword_dropout=0.1), train_dataset=rows)
