"""Pretrained families, through training, saving and stock reloading."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from benchmarks.textbook import round_trip_scores
from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.decoding.backends import has_fast_path
from hf_semisup.decoding.scoring import log_probs
from hf_semisup.decoding.search import search
from hf_semisup.decoding.translation import translate
from hf_semisup.languages import matching_codes
from hf_semisup.models.direction import Direction
from hf_semisup.models.export import export
from tests.families import write_checkpoint
from tests.tiny import (
    Stock,
    assert_close,
    autograd_gradient,
    config,
    lines,
    searched,
    step_gradient,
    translate_exported,
)

PREFIXES = {"forward_prefix": "into en: ", "reverse_prefix": "into zh: "}
MULTILINGUAL = {"m2m100": ("__zh__", "__en__"), "nllb": ("zho_Hans", "eng_Latn"), "mbart50": ("zh_CN", "en_XX")}


def make_pair(families, folder, rows):
    chinese, english = ([row[language] for row in rows] for language in ("zh", "en"))
    forward = reverse = write_checkpoint(families[0], folder / "first", chinese, english)
    if len(families) == 2:
        reverse = write_checkpoint(families[1], folder / "second", english, chinese)
    prefixes = PREFIXES if "t5" in families[0] else {}
    return TranslationPair.from_models(forward, reverse, "zh", "en", **prefixes)


@pytest.mark.parametrize(
    "families",
    [["opus", "opus-separate"], ["m2m100"], ["nllb"], ["mbart50"], ["t5"], ["mt5"], ["bart", "opus"]],
    ids="+".join,
)
def test_family_trains_with_the_textbook_gradient_and_reloads_in_stock_code(families, rows, dev, tmp_path):
    pair = make_pair(families, tmp_path, rows)
    assert pair.sharing == ("all" if len(families) == 1 else "none")
    assert all(map(has_fast_path, pair.directions.values()))
    if "opus-separate" in families and transformers.__version__.startswith("5.17"):
        pytest.skip("stock beam search, which gives the answers, fails there with separate vocabularies")
    learning = {"max_steps": 50, "per_device_train_batch_size": 8, "learning_rate": 0.03, "generation_max_length": 50}
    SemiSupervisedTrainer(
        pair, config(tmp_path / "out", **learning), train_dataset=rows[:8], eval_dataset=dev[:4]
    ).train()

    stock = {}
    for role, direction in pair.directions.items():
        saved = (kind.from_pretrained(tmp_path / "out" / role) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
        plain = stock[role] = Stock(*saved, PREFIXES[f"{role}_prefix"] if "t5" in families[0] else "")
        texts = [plain.prefix + row[direction.source_lang] for row in dev[:4]]
        found = [plain.model.generate(**plain.tokenizer(text, return_tensors="pt"))[0] for text in texts]
        scored = lines(tmp_path / f"out/translations/dev.{direction.name}.txt")
        sources = [row[direction.source_lang] for row in dev[:4]]
        assert [text.strip() for text in plain.tokenizer.batch_decode(found, skip_special_tokens=True)] == searched(
            direction, sources
        )
        assert scored == translate(direction, sources)
        assert any(scored)
        if tokens := MULTILINGUAL.get(families[0]):
            source, target = plain.tokenizer.convert_tokens_to_ids(list(tokens[:: 1 if role == "forward" else -1]))
            assert (plain.tokenizer("a").input_ids[0], found[0][1]) == (source, target)

    again = TranslationPair.from_pretrained(tmp_path / "out")
    assert again.sharing == pair.sharing
    for role, plain in stock.items():
        plain.model = again.directions[role].model
    (forward, reverse), sentences = stock.values(), [row["en"] for row in rows[:4]]
    chinese = [row["zh"] for row in rows[:4]]
    there, back, counts, tokens = round_trip_scores(reverse, forward, sentences, 3)
    assert counts.any()
    loss = forward.nll(chinese, sentences) + reverse.nll(sentences, chinese)
    loss -= (there + back).where(counts, -torch.inf)[counts.any(1)].logsumexp(1).sum() / tokens
    data = {"train_dataset": rows[:4], "target_monolingual": sentences}
    options = {"method": "autoencoder", "k": 3, "target_weight": 1, "per_device_train_batch_size": 4}
    assert_close(step_gradient(again, tmp_path / "step", data, **options)[0], autograd_gradient(again, loss), 1e-3)

    direction, texts = again.directions["forward"], [row["zh"] for row in rows[:8]]
    direction.model.generation_config.num_beams = 1
    export(direction, tmp_path / "exported")
    assert [text.strip() for text in translate_exported(tmp_path / "exported", texts)] == searched(direction, texts)


def test_one_checkpoint_for_both_directions_is_stored_once(rows, tmp_path):
    pair = make_pair(["nllb"], tmp_path, rows)
    assert len(list(pair.parameters())) == len(list(pair.forward_model.parameters()))
    pair.save_pretrained(tmp_path / "out")
    assert (tmp_path / "out/forward/model.safetensors").samefile(tmp_path / "out/reverse/model.safetensors")


def test_a_model_that_cannot_tell_the_directions_apart_is_loaded_twice(rows, tmp_path):
    assert make_pair(["bart"], tmp_path, rows).sharing == "none"


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (
            FAIRSEQ_LANGUAGE_CODES,
            {"sv": "swe_Latn", "zh": "zho_Hans", "zh-TW": "zho_Hant", "no": "nob_Latn", "ar": "arb_Arab"},
        ),
        (
            FAIRSEQ_LANGUAGE_CODES,
            {"fa": "pes_Arab", "ko": "kor_Hang", "sw": "swh_Latn", "pt-BR": "por_Latn", "hin_Latn": None},
        ),
        (FAIRSEQ_LANGUAGE_CODES, {"ff": "fuv_Latn", "ps": "pbt_Arab", "qu": "quy_Latn", "mg": "plt_Latn", "ffm": None}),
        (["zh_CN", "en_XX", "sv_SE"], {"zho_Hans": "zh_CN", "zh-TW": None, "eng": "en_XX", "swe_Latn": "sv_SE"}),
        (["zh", "zh_Hant", "fr", "fr_CA"], {"zh-TW": "zh_Hant", "cmn": "zh", "fra": "fr"}),
    ],
)
def test_any_spelling_of_a_language_finds_the_models_code(codes, expected):
    assert {code: " ".join(matching_codes(codes, code)) or None for code in expected} == expected


def test_madlad_gets_its_prefix(rows, tmp_path):
    folder = write_checkpoint("t5", tmp_path / "t5", *([row[language] for row in rows] for language in ("zh", "en")))
    model, tokenizer = (one.from_pretrained(folder) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
    tokenizer.add_tokens(["<2en>", "<2zh>", "<2zh_Hant>", "<2back_translated>"])
    pair = TranslationPair.from_models((model, tokenizer), (model, tokenizer), "zh-TW", "eng")
    assert ([one.prefix for one in pair.directions.values()], pair.sharing) == (["<2en> ", "<2zh_Hant> "], "all")


def test_an_unknown_language_code_is_refused_with_the_nearest(rows, tmp_path):
    folder = write_checkpoint("nllb", tmp_path / "nllb", [row["zh"] for row in rows], [row["en"] for row in rows])
    with pytest.raises(InputError, match="deu_Latn"):
        Direction.load(folder, "deu_Cyrl", "en")


@pytest.mark.parametrize(
    ("families", "options"),
    [
        (["opus", "opus-separate"], {}),
        (["m2m100"], {}),
        (["nllb"], {}),
        (["mbart50"], {}),
        (["t5"], {}),
        (["t5"], {"lora_rank": 2}),
    ],
)
def test_missing_characters_are_added_and_old_text_keeps_its_scores(families, options, rows, tmp_path):
    pair = make_pair(families, tmp_path, rows)
    new = {"zh": "老师喜欢猫狗。", "en": "The Łódź cook {sold} ř 😀"}

    def logits(direction):
        source, target = (
            direction.encode_sources([rows[0][direction.source_lang]]),
            direction.encode_targets([rows[0][direction.target_lang]]),
        )
        found = direction.model.eval()(torch.tensor(source), decoder_input_ids=torch.tensor(target)).logits
        return found[0, :, target[0]]

    before = list(map(logits, pair.directions.values()))
    args = config(tmp_path / "out", max_steps=1, learning_rate=0, **options)
    SemiSupervisedTrainer(pair, args, train_dataset=[new, *rows[:3]]).train()
    again = TranslationPair.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(list(map(logits, again.directions.values())), before)
    assert pair.forward_model.get_input_embeddings().weight.requires_grad
    for role, direction in again.directions.items():
        stock, text = AutoTokenizer.from_pretrained(tmp_path / "out" / role), new[direction.target_lang]
        assert stock.decode(stock(text_target=text).input_ids, skip_special_tokens=True).strip() == text
        assert stock.unk_token_id not in stock(new[direction.source_lang]).input_ids
        assert stock(text_target=text).input_ids == pair.directions[role].encode_targets([text])[0]
        assert direction.model.generation_config.forced_bos_token_id in (None, stock(text_target=text).input_ids[0])


def test_the_published_limit_of_200_tokens_is_lifted_and_the_users_own_is_kept(rows, tmp_path):
    folder = write_checkpoint("t5", tmp_path / "t5", [row["en"] for row in rows[:40]], [])
    transformers.GenerationConfig(max_length=200, decoder_start_token_id=0).save_pretrained(folder)
    direction = Direction.load(folder, "zh", "en")
    assert direction.model.generation_config.max_length == 512
    direction.model.generation_config.max_length = 200
    direction.save(tmp_path / "saved")
    assert Direction.load(tmp_path / "saved").model.generation_config.max_length == 200


def test_a_t5_that_stores_only_its_decoders_embeddings_reads_with_them(rows, tmp_path):
    folder = write_checkpoint("t5", tmp_path / "t5", [row["en"] for row in rows[:40]], [])
    stored = load_file(folder / "model.safetensors")
    table = stored.pop("shared.weight").clone()
    save_file(stored | {"decoder.embed_tokens.weight": table, "lm_head.weight": -table}, folder / "model.safetensors")
    model = Direction.load(folder, "zh", "en").model
    assert torch.equal(model.encoder.embed_tokens.weight, table) and torch.equal(model.lm_head.weight, -table)


def test_a_checkpoint_with_no_length_setting_is_not_cut_at_twenty_tokens(rows, tmp_path):
    direction = make_pair(["opus", "opus"], tmp_path, rows).directions["forward"]
    direction.model.generation_config.min_new_tokens = 45
    direction.model.final_logits_bias[0, direction.tokenizer.eos_token_id] = 100
    direction.save(tmp_path / "saved")
    for loaded in (direction, Direction.load(tmp_path / "saved")):
        settings = loaded.generation_settings()
        [[found]] = search(loaded, loaded.encode_sources(["老师"]), [loaded.length_limit(settings)], settings)
        assert len(found.tokens) == 46


def test_logits_over_256_000_tokens_are_not_kept_for_the_backward_pass(rows, tmp_path):
    chinese, english = ([row[language] for row in rows] for language in ("zh", "en"))
    folder = write_checkpoint("nllb", tmp_path / "nllb", chinese, english, vocab_size=256_000, d_model=4)
    direction = Direction.load(folder, "zh", "en")

    examples = list(zip(direction.encode_sources(chinese[:40]), direction.encode_targets(english[:40]), strict=True))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.numel()) or one, lambda one: one):
        total = log_probs(direction, examples).sum()
    total.backward()
    assert sum(kept) < sum(len(target) for _, target in examples) * 256_000 / 20
    assert direction.model.get_input_embeddings().weight.grad.any()
