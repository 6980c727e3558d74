"""Pretrained vocabularies that gain a language, or lose what two languages do not need."""

import random

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_semisup import InputError, TranslationPair
from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH
from hf_semisup.model_setup import configure_models, fit_vocabularies
from hf_semisup.models.direction import Direction
from hf_semisup.models.export import export
from hf_semisup.models.token_statistics import TokenStatistics
from hf_semisup.models.tokenizer_files import vocabulary
from tests.families import write_checkpoint
from tests.tiny import searched, translate_exported

_generator = random.Random(0)
ENGLISH, CZECH = map(list, zip(*(ENGLISH_CZECH.sentence(_generator) for _ in range(200)), strict=True))
OTHER = ["Книга лежит на столе.", "Zebras jump quickly, vexing Max: 1984?"] * 20  # a script and letters not needed
MULTILINGUAL = ("m2m100", "nllb", "mbart50")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Of a family, which knows English and no Czech."""
    root = tmp_path_factory.mktemp("checkpoints")

    def folder(family):
        if not (root / family).exists():
            spread = {} if "t5" in family else {"init_std": 0.5}
            write_checkpoint(family, root / family, ENGLISH + OTHER, ENGLISH + OTHER, **spread)
        return root / family

    return folder


def text_of(czech, code="cs"):
    return TrainingText(
        "en", code, [{"en": en, code: cs} for en, cs in zip(ENGLISH, czech, strict=False)], filter_text=False
    )


def t5_pair(checkpoint):
    return TranslationPair.from_models(checkpoint("t5"), None, "en", "cs", "into cs: ", "into en: ")


def fit(pair, text, extension="subwords", trim=False):
    return fit_vocabularies(pair, text, None, extension, trim)


def english_logits(direction):
    [source], [target] = direction.encode_sources(ENGLISH[:1]), direction.encode_targets(ENGLISH[1:2])
    logits = direction.model.eval()(torch.tensor([source]), decoder_input_ids=torch.tensor([target])).logits
    return logits[0, :, target]


@pytest.mark.parametrize("family", ["opus", "opus-separate", "m2m100", "nllb", "mbart50", "bart", "t5"])
def test_a_new_language_is_learnt_and_the_rest_trimmed_for_stock_code(family, checkpoint, tmp_path):
    code = "hsb" if family in MULTILINGUAL else "cs"  # which none of them has
    prefixes = ("into cs: ", "into en: ") if family == "t5" else ()
    pair = TranslationPair.from_models(checkpoint(family), checkpoint(family), "en", code, *prefixes)
    (forward, reverse), text = pair.directions.values(), text_of(CZECH[:180], code)
    old, logits = AutoTokenizer.from_pretrained(checkpoint(family)), english_logits(forward)
    fit(pair, text, "characters")
    spelt = sum(map(len, forward.encode_targets(CZECH[180:])))

    assert fit(pair, text)
    assert forward.tokenizer(ENGLISH, add_special_tokens=False) == old(ENGLISH, add_special_tokens=False)
    for rows in (forward.encode_targets(CZECH[180:]), reverse.encode_sources(CZECH[180:])):
        assert sum(map(len, rows)) < 0.7 * spelt + 20 * 8 * len(prefixes)
    assert fit(pair, text, trim=True) and not fit(pair, text, trim=True)
    assert "К" not in vocabulary(forward.tokenizer)
    torch.testing.assert_close(english_logits(forward), logits)

    for direction in pair.directions.values():
        direction.model.generation_config.update(num_beams=1, max_length=8)
    pair.save_pretrained(tmp_path)
    again = TranslationPair.from_pretrained(tmp_path)
    assert not fit(again, text, trim=True)
    for role, sources, targets in (("forward", ENGLISH, CZECH), ("reverse", CZECH, ENGLISH)):
        direction, sources, targets = again.directions[role], sources[-3:], [*targets[-3:], "Zebras vex Max: 1984?"]
        model, stock = (one.from_pretrained(tmp_path / role) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
        assert stock.batch_decode(stock(text_target=targets).input_ids, skip_special_tokens=True) == targets
        inputs = stock([direction.prefix + one for one in sources], padding=True, return_tensors="pt")
        assert stock(direction.prefix + sources[0]).input_ids == pair.directions[role].encode_sources(sources)[0]
        expected = direction.decode(model.generate(**inputs).tolist())
        assert searched(direction, sources) == expected
    if family != "opus-separate":
        export(direction, tmp_path / "exported")
        assert [one.strip() for one in translate_exported(tmp_path / "exported", sources)] == expected


@pytest.mark.parametrize("family", ["opus-separate", "nllb"])
def test_joiners_and_folded_signs_are_seen_to_be_lost_and_then_kept(family, checkpoint):
    lines = ["The cook\u200cs sold.", "The cook sold…", "The cook sold.", "The  cook\u00a0sold."]
    pair = TranslationPair.from_models(checkpoint(family), checkpoint(family), "en", "cs")

    def statistics():
        uses = zip(pair.directions.values(), ("text_target", "text"), strict=True)
        return [TokenStatistics.of(one.tokenizer, lines, side) for one, side in uses]

    assert all("50.00% of sentences damaged, losing U+200C …" in str(one) for one in statistics())
    fit(pair, text_of(lines))
    assert [one.damaged_share for one in statistics()] == [0, 0]


@pytest.mark.parametrize("family", ["opus", "t5"])
def test_spaces_that_added_tokens_and_the_clean_up_move_are_seen_and_then_kept(family, checkpoint):
    model, tokenizer = (one.from_pretrained(checkpoint(family)) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
    tokenizer.add_tokens(["ř"])
    tokenizer.clean_up_tokenization_spaces = True
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    lines = ["The cook řekl.", "The cook ?"]
    assert "100.00% of sentences damaged, in their spacing" in str(TokenStatistics.of(tokenizer, lines, "text_target"))
    pair = TranslationPair.from_models((model, tokenizer), (model, tokenizer), "en", "cs")
    fit(pair, text_of(lines))
    forward = pair.directions["forward"]
    assert forward.decode(forward.encode_targets(lines)) == lines


def test_a_piece_that_only_the_segmenter_knows_gets_an_id(checkpoint):
    model, tokenizer = (one.from_pretrained(checkpoint("m2m100")) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
    index = tokenizer.encoder["▁unused"] = tokenizer.encoder.pop("▁The")
    tokenizer.decoder[index] = "▁unused"
    assert TokenStatistics.of(tokenizer, ENGLISH, "text").damaged_share
    pair = TranslationPair.from_models((model, tokenizer), None, "en", "cs")
    fit(pair, text_of(CZECH[:3]))
    assert not TokenStatistics.of(pair.directions["forward"].tokenizer, ENGLISH, "text").damaged_share


def test_new_embeddings_start_from_related_ones_and_train_under_lora(checkpoint):
    pair = t5_pair(checkpoint)
    old, table = pair.directions["forward"].tokenizer, pair.forward_model.shared.weight.detach()
    configure_models(pair, SemiSupervisedConfig(lora_rank=2))
    fit(pair, text_of(CZECH))
    new, weight = pair.directions["forward"].tokenizer.get_vocab(), pair.forward_model.shared.weight
    assert weight.requires_grad and "Ě" in new and "Ě" not in "".join(CZECH)

    def likeness(relatives):
        means = torch.stack([table[old.convert_tokens_to_ids(list(one))].mean(0) for one in relatives.values()])
        return torch.cosine_similarity(weight[[new[one] for one in relatives]], means).mean()

    assert likeness({"ř": "r", "ě": "e", "í": "i", "á": "a", "č": "c"}) > 0.6
    plain = [one for one in new.keys() - old.get_vocab() if one[0] == "▁" and one[1:].isascii()]
    assert likeness({one: old.tokenize(one[1:]) for one in plain}) > 0.6


def test_characters_alone_are_the_missing_ones_in_order_with_noise_around_the_mean(checkpoint):
    pair = t5_pair(checkpoint)
    old, table = pair.directions["forward"].tokenizer.get_vocab(), pair.forward_model.shared.weight.detach()
    fit(pair, text_of(CZECH), "characters")
    missing = sorted({*"".join(CZECH)} - {" ", *old})
    assert pair.directions["forward"].tokenizer.get_vocab() == old | {one: n for n, one in enumerate(missing, len(old))}
    noise = torch.randn(len(missing), table.shape[1], generator=torch.Generator().manual_seed(0))
    assert torch.equal(pair.forward_model.shared.weight, torch.cat([table, table.mean(0) + 0.3 * table.std(0) * noise]))


@pytest.mark.parametrize("family", MULTILINGUAL)
def test_an_unknown_language_gets_its_own_token_which_starts_as_the_related_one(family, checkpoint):
    related = Direction.load(checkpoint(family), "en", "cs")
    pair = TranslationPair.from_models(checkpoint(family), None, "en", "hsb", related_target_lang="cs")
    forward, table = pair.directions["forward"], pair.forward_model.get_input_embeddings().weight
    new, old = (one.model.generation_config.forced_bos_token_id for one in (forward, related))
    assert new not in vocabulary(related.tokenizer).values()
    assert pair.directions["reverse"].encode_sources(["a"])[0][0] == new
    assert forward.encode_sources(ENGLISH) == related.encode_sources(ENGLISH)
    torch.testing.assert_close(table[new], table[old])
    configure_models(pair, SemiSupervisedConfig(lora_rank=2))
    assert table.requires_grad
    with pytest.raises(InputError, match="has no language 'hsb'"):
        Direction.load(checkpoint(family), "en", "hsb")


def test_a_likely_typo_is_refused_and_a_dialect_starts_from_its_group(checkpoint):
    loaded = tuple(one.from_pretrained(checkpoint("nllb")) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
    for typo, meant in {"due_Latn": "deu_Latn", "deu_Latm": "deu_Latn", "deu_Cyrl": "deu_Latn", "cz": ""}.items():
        with pytest.raises(InputError, match=f"{meant}.*--related_target_lang"):
            TranslationPair.from_models(loaded, None, "en", typo)
    forward = TranslationPair.from_models(loaded, None, "en", "ffm").directions["forward"]
    new, old = forward.model.get_input_embeddings().weight[
        forward.tokenizer.convert_tokens_to_ids(["ffm_Latn", "fuv_Latn"])
    ]
    torch.testing.assert_close(new, old)
