import json
import random

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_semisup import InputError, SemiSupervisedTrainer, TranslationPair
from hf_semisup.decoding.scoring import log_probs
from hf_semisup.models.new.tokenizer import train_tokenizer
from tests.tiny import (
    AtStep,
    Crash,
    assert_close,
    assert_same_weights,
    cli,
    config,
    crash,
    lines,
    pin_latents,
    random_direction,
    step_gradient,
    translate_exported,
)

TINY = {"width": 16, "encoder_layers": 1, "decoder_layers": 1}


def test_tokenizer_loses_no_character_even_after_reloading(rows, tmp_path):
    train_tokenizer([text for row in rows for text in row.values()], 500, 512).save_pretrained(tmp_path)
    tokenizer, generator = AutoTokenizer.from_pretrained(tmp_path), random.Random(0)
    pieces = [*"ab 老师。，!?'▁\t①ｆé\u0301😀𠀀ÅΩ\u00a0\u3000", "</s>", "<pad>", "<unk>", "<0x41>", " .", " n't", "  "]
    for _ in range(300):
        text = "".join(generator.choices(pieces, k=8)).strip()
        tokens = tokenizer.encode(text)
        assert tokenizer.decode(tokens, skip_special_tokens=True) == text
        assert tokenizer.unk_token_id not in tokens


def test_a_line_in_capitals_is_a_mark_and_the_usual_tokens_in_stock_code(tmp_path):
    train_tokenizer(["the žena saw a cat.", "straße"] * 9, 400, 512).save_pretrained(tmp_path)
    tokenizer, generator = AutoTokenizer.from_pretrained(tmp_path), random.Random(0)
    assert tokenizer.encode("THE ŽENA SAW A CAT.")[1:] == tokenizer.encode("the žena saw a cat.")
    for _ in range(300):
        text = "".join(generator.choices([*"THEŽ AΩİẞ.1", "CAT", "a"], k=8)).strip()
        assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text


def test_the_decoder_does_not_see_later_tokens(pair):
    inputs = {"input_ids": torch.tensor([[300, 301, 0]])}
    logits = [
        pair.forward_model(**inputs, decoder_input_ids=torch.tensor([[0, 302, last]])).logits for last in (303, 304)
    ]
    assert torch.equal(logits[0][:, :2], logits[1][:, :2]) and not torch.equal(*logits)


@pytest.mark.parametrize("sharing", ["none", "embeddings", "all"])
def test_new_pairs_share_what_was_asked_and_reload_unchanged(rows, corpus, tmp_path, sharing):
    pair = TranslationPair.from_scratch(rows, "zh", "en", sharing=sharing, **TINY)
    args = config(tmp_path, max_steps=3, per_device_train_batch_size=4, k=2)
    SemiSupervisedTrainer(pair, args, train_dataset=rows, target_monolingual=corpus / "mono.en").train()
    again = TranslationPair.from_pretrained(tmp_path)
    assert again.sharing == sharing
    assert_same_weights(again, pair)
    examples = [([300, 301, 0], [302, 303, 0])]
    forward, reverse = (
        [log_probs(one.eval().directions[role], examples) for one in (pair, again)] for role in pair.directions
    )
    assert forward[0] == forward[1] != reverse[0] == reverse[1]


def test_each_direction_of_a_new_model_keeps_its_language_in_stock_code_and_on_export(rows, tmp_path):
    pair = TranslationPair.from_scratch(rows, "zh", "en", dropout=0.0, **TINY)
    args = config(tmp_path, max_steps=60, per_device_train_batch_size=3, learning_rate=0.03, generation_num_beams=1)
    SemiSupervisedTrainer(pair, args, train_dataset=rows[:3]).train()
    for role, direction in pair.directions.items():
        sources, targets = ([row[code] for row in rows[:3]] for code in (direction.source_lang, direction.target_lang))
        model, tokenizer = (one.from_pretrained(tmp_path / role) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
        found = model.generate(**tokenizer(sources, padding=True, return_tensors="pt"))
        assert cli("export", tmp_path / role, tmp_path / f"fast-{role}")[0] == 0
        exported = translate_exported(tmp_path / f"fast-{role}", sources)
        assert tokenizer.batch_decode(found, skip_special_tokens=True) == exported == targets


def test_shared_weights_keep_their_gradient_in_bf16_after_a_pass_without_one(pair, rows, corpus, tmp_path):
    forward = pair.directions["forward"]
    shared = TranslationPair(forward, forward.mirrored("The "))
    data = {"train_dataset": rows[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}
    options = {"method": "autoencoder", "k": 2, "translator_weight": 0, "target_weight": 1_000, "learning_rate": 1e-3}
    name = "forward_model.model.decoder.layers.0.fc1.weight"
    exact, low = (
        step_gradient(shared, tmp_path / str(bf16), data, bf16=bf16, **options)[0][name] for bf16 in (False, True)
    )
    assert low.norm() == pytest.approx(exact.norm(), rel=0.5)


def test_loss_scaling_leaves_the_gradient_as_it_is(pair, rows, corpus, tmp_path, monkeypatch):
    data = {"train_dataset": rows[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}
    options = {"method": "autoencoder", "k": 1}
    pin_latents(monkeypatch)
    for module in pair.modules():  # rounding could tip a ReLU, and its whole gradient with it
        if hasattr(module, "activation_fn"):
            module.activation_fn = torch.nn.Softplus(beta=4)
    expected, _ = step_gradient(pair, tmp_path / "plain", data, **options)
    build, scaler = (
        SemiSupervisedTrainer.create_accelerator_and_postprocess,
        torch.amp.GradScaler("cpu", init_scale=256),
    )

    def with_scaler(trainer):  # Accelerate makes one only for a GPU
        build(trainer)
        trainer.accelerator.scaler = scaler
        trainer._run.autocast = lambda: torch.autocast("cpu", torch.half, cache_enabled=False)

    monkeypatch.setattr(SemiSupervisedTrainer, "create_accelerator_and_postprocess", with_scaler)
    found, _ = step_gradient(pair, tmp_path / "scaled", data, **options)
    assert_close(found, expected, 0.03)
    assert scaler.state_dict()["_growth_tracker"] == 1


@pytest.mark.parametrize("options", [{"activation_checkpointing": True}, {"method": "back-translation"}])
def test_lora_has_small_checkpoints_exact_resume_and_merged_models(trained, pair, rows, dev, corpus, tmp_path, options):
    def trainer(name, callbacks=None):
        steps = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "load_best_model_at_end": False}
        args = config(
            tmp_path / name, lora_rank=1, learning_rate=0.02, per_device_train_batch_size=4, **steps, **options
        )
        data = {"train_dataset": rows, "eval_dataset": dev[:5], "target_monolingual": corpus / "mono.en"}
        return SemiSupervisedTrainer(TranslationPair.from_pretrained(trained), args, callbacks=callbacks, **data)

    unbroken, resumed = trainer("unbroken"), trainer("run")
    unbroken.train()
    with pytest.raises(Crash):
        trainer("run", [AtStep(3, crash)]).train()
    resumed.train(True)
    assert_same_weights(resumed.model, unbroken.model)
    adapters, whole = (
        tmp_path / "run" / name for name in ("checkpoint-2/adapters.safetensors", "forward/model.safetensors")
    )
    assert adapters.stat().st_size < whole.stat().st_size / 4

    merged = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run/forward")
    inputs = {"input_ids": torch.tensor([[300, 301, 0]]), "decoder_input_ids": torch.tensor([[0, 302]])}
    torch.testing.assert_close(merged(**inputs).logits, resumed.model.eval().forward_model(**inputs).logits)
    assert not torch.allclose(merged(**inputs).logits, pair.forward_model(**inputs).logits, atol=1e-2)
    assert torch.equal(merged.get_input_embeddings().weight, pair.forward_model.get_input_embeddings().weight)


@pytest.mark.parametrize("family", ["marian", "t5"])
def test_lora_in_bf16_stores_frozen_layers_so_and_still_resumes_in_float32(family, tmp_path):
    def trained(checkpoint=None, **options):
        pair = TranslationPair(random_direction(family), random_direction(family, 1, ("yy", "xx")))
        with torch.no_grad():
            for vector in (one for one in pair.parameters() if one.ndim == 1):
                vector += torch.linspace(0, 0.1, len(vector))  # so that it counts as trained
        args = config(tmp_path, lora_rank=2, save_strategy="steps", save_steps=1, extend_vocabulary="none", **options)
        args.frozen_translator, args.k = True, 1
        text = {"train_dataset": [{"xx": "a dog", "yy": "the cat"}], "target_monolingual": ["a cat"]}
        SemiSupervisedTrainer(pair, args, **text).train(checkpoint)
        return pair.cpu().eval().forward_model

    model = trained(max_steps=1, bf16=True)
    frozen = {name: one.dtype for name, one in model.named_parameters() if name.endswith("base_layer.weight")}
    assert {kind for name, kind in frozen.items() if ".wo." not in name} == {torch.bfloat16}
    inputs = {"input_ids": torch.tensor([[270, 271, 0]]), "decoder_input_ids": torch.tensor([[0, 272]])}
    saved = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "forward")
    torch.testing.assert_close(saved(**inputs).logits, model(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert {one.dtype for one in trained(True, max_steps=2).parameters()} == {torch.float32}


def test_lora_refuses_to_resume_on_other_base_models(trained, pair, rows, tmp_path):
    args = config(tmp_path, lora_rank=1, max_steps=1, save_strategy="steps")
    SemiSupervisedTrainer(TranslationPair.from_pretrained(trained), args, train_dataset=rows).train()
    pair.forward_model.get_input_embeddings().weight.data += 1e-3
    with pytest.raises(InputError, match="base models"):
        SemiSupervisedTrainer(pair, args, train_dataset=rows).train(True)


def test_remote_code_does_not_run_unless_asked(pair, tmp_path):
    folder = tmp_path / "model"
    pair.directions["forward"].save(folder)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Custom: ...\n")
    settings = json.loads((folder / "config.json").read_text())
    settings |= {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Custom"}}
    (folder / "config.json").write_text(json.dumps(settings))
    status, _, errors = cli("translate", folder)
    assert status == 2 and "custom code" in errors
    assert not (tmp_path / "ran").exists()
