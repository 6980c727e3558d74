import json
import sqlite3
import sys

import pytest
import sacrebleu
import torch
from datasets import Dataset
from transformers import GenerationConfig, MarianConfig, Seq2SeqTrainer, Seq2SeqTrainingArguments
from transformers.models.marian.modeling_marian import MarianAttention

from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer
from hf_semisup.models.new.muon import Muon
from tests.tiny import Stock, assert_same_weights, config, lines, run

STOCK = """
import json, sys
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
found = model.generate(**tokenizer(json.loads(sys.argv[2]), padding=True, return_tensors="pt"))
assert "hf_semisup" not in sys.modules
print(json.dumps(tokenizer.batch_decode(found, skip_special_tokens=True)))
"""


def test_they_are_the_stock_classes():
    assert issubclass(SemiSupervisedTrainer, Seq2SeqTrainer)
    assert issubclass(SemiSupervisedConfig, Seq2SeqTrainingArguments)


def test_published_models_give_the_scored_translations_in_a_fresh_process(
    pair, rows, dev, corpus, tmp_path, monkeypatch
):
    args = config(
        tmp_path / "out", max_steps=3, hub_dir=str(tmp_path / "hub"), hub_model_id="me/news", generation_num_beams=3
    )
    trainer = SemiSupervisedTrainer(
        model=pair,
        args=args,
        train_dataset=Dataset.from_list([{"translation": row} for row in rows]),
        eval_dataset=Dataset.from_list(dev),
        target_monolingual=Dataset.from_dict({"text": lines(corpus / "mono.en")}).to_iterable_dataset(3),
        source_monolingual=corpus / "mono.zh",
    )
    trainer.train()
    assert set(trainer.push_to_hub()) == {"me/news-zh-en", "me/news-en-zh"}

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    found = json.loads(run(sys.executable, "-c", STOCK, "me/news-en-zh", json.dumps([row["en"] for row in dev])))
    assert found == lines(tmp_path / "out/translations/dev.en-zh.txt")
    results = json.loads((tmp_path / "out/results.json").read_text())
    scores, references = results["after"]["dev"]["en-zh"], [[row["zh"] for row in dev]]
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(found, references, tokenize="zh").score)
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(found, references).score)
    assert "tok:zh" in scores["bleu_signature"]
    assert results["train"]["monolingual_sentences"] == 3 * 2 * 48
    card = next((tmp_path / "hub").glob("models--me--news-en-zh/snapshots/*/README.md")).read_text()
    assert all(fact in card for fact in ("- en\n- zh", "round-trip", "| parallel | 400 |", f"{scores['bleu']:.1f}"))


def test_named_dev_sets_and_compute_metrics(pair, dev, tmp_path):
    def compute_metrics(prediction):
        predictions, labels = prediction
        assert prediction.tokenizer.decode(predictions[0], skip_special_tokens=True)
        return {"rows": len(labels)}

    sets = {"news": dev[:3], "talk": dev[3:10]}
    trainer = SemiSupervisedTrainer(pair, config(tmp_path), eval_dataset=sets, compute_metrics=compute_metrics)
    metrics = trainer.evaluate()
    assert (metrics["eval_rows"], metrics["eval_news_forward_rows"], metrics["eval_talk_reverse_rows"]) == (3, 3, 7)
    predicted = trainer.predict(dev[3:10])
    assert predicted.metrics["test_bleu"] == metrics["eval_talk_bleu"]
    assert len(predicted.predictions["zh-en"]) == 7


def test_generation_config_changes_only_what_it_sets(pair, dev, tmp_path):
    args = config(tmp_path, generation_config=GenerationConfig(max_new_tokens=2))
    found = SemiSupervisedTrainer(pair, args).predict(dev[:3]).predictions["zh-en"]
    assert [len(text.split()) for text in found] == [2, 2, 2]
    assert pair.forward_model.generation_config.suppress_tokens


def test_an_epoch_is_a_pass_over_the_parallel_text(pair, rows, corpus, tmp_path):
    args = config(tmp_path, num_train_epochs=2, per_device_train_batch_size=4, monolingual_batch_size=3, k=1)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:10], target_monolingual=corpus / "mono.en")
    trainer.train()
    assert (trainer.state.global_step, trainer.results["train"]["monolingual_sentences"]) == (6, 18)


def test_the_mix_holds_when_the_parallel_text_is_much_smaller(pair, rows, corpus, tmp_path):
    args = config(tmp_path, max_steps=30, per_device_train_batch_size=4, k=1, logging_steps=1, closing_share=0)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:4], target_monolingual=corpus / "mono.en")
    trainer.train()
    assert (trainer.state.epoch, trainer.results["train"]["monolingual_sentences"]) == (30, 30 * 12)
    assert sum({"forward_loss", "target_loss"} <= entry.keys() for entry in trainer.state.log_history) == 30


def test_a_frozen_translator_translates_each_sentence_once_and_its_store_is_reused(
    trained, pair, rows, corpus, tmp_path
):
    sentences = lines(corpus / "mono.en")[:12]

    def train(name, pair):
        options = {
            "method": "back-translation",
            "max_steps": 9,
            "per_device_train_batch_size": 4,
            "learning_rate": 0.01,
        }
        args = config(tmp_path / name, latent_store=str(tmp_path / "store"), **options)
        trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows, target_monolingual=sentences)
        trainer.train()
        return trainer.model, trainer._run.phases.routes["target"].source.searched

    start = pair.directions["reverse"]
    expected = dict(zip(sentences, Stock(start.model, start.tokenizer).latents(sentences, 1), strict=True))
    first, first_searched = train("first", pair)
    second, second_searched = train("second", type(pair).from_pretrained(trained))
    assert (first_searched, second_searched) == (12, 0)
    assert_same_weights(first, second)
    [table] = (tmp_path / "store").glob("*/*.sqlite")
    stored = sqlite3.connect(table).execute("SELECT * FROM latents")
    assert {key: [text if ended else None for text, ended in json.loads(found)] for key, found in stored} == expected


def test_only_the_last_joint_steps_search_k_latents(pair, rows, corpus, tmp_path):
    steps = {"max_steps": 7, "supervised_steps": 2, "logging_steps": 1, "per_device_train_batch_size": 2}
    data = {"train_dataset": rows, "target_monolingual": corpus / "mono.en"}
    trainer = SemiSupervisedTrainer(pair, config(tmp_path, top_k_share=0.4, **steps), **data)
    trainer.train()
    assert [entry["step"] for entry in trainer.state.log_history if "target_effective_latents" in entry] == [6, 7]


def test_muon_steps_each_attention_head_as_a_matrix_of_its_own():
    torch.manual_seed(0)
    attention = MarianAttention(8, 2, config=MarianConfig())
    for parameter in attention.parameters():
        parameter.grad = torch.randn_like(parameter)

    def heads(take):
        return [*take(attention.q_proj.weight).split(4), *take(attention.out_proj.weight).split(4, 1)]

    expected = [torch.nn.Parameter(one.clone()) for one in heads(torch.Tensor.detach)]
    for parameter, gradient in zip(expected, heads(lambda weight: weight.grad), strict=True):
        parameter.grad = gradient.clone()
    torch.optim.Muon(expected, 0.1, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw").step()
    Muon(attention, torch.bfloat16, 0.1, lr=0.1, betas=(0.9, 0.99), eps=1e-8).step()
    torch.testing.assert_close(heads(torch.Tensor.detach), expected, rtol=0, atol=3e-3)


def test_muon_steps_as_torchs_muon_and_adamw_do():
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Linear(24, 8)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimisers = [
        Muon(ours, torch.bfloat16, 0.1, lr=0.01, betas=(0.9, 0.99), eps=1e-8),
        torch.optim.Muon([layer.weight for layer in theirs], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([layer.bias for layer in theirs], 0.01, (0.9, 0.99), weight_decay=0),
    ]
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = other.grad = torch.randn_like(mine)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=6e-4)
