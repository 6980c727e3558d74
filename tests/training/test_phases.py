"""The closing phase, the search for several steps, and runs that lack pairs or a trained reverse model."""

import copy

import pytest
import torch

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.callbacks.guards import NonFiniteGuard
from hf_semisup.decoding.latents import LiveSearch
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction
from hf_semisup.objective.step_loss import EncodedBatch
from tests.tiny import (
    AtStep,
    Stock,
    assert_close,
    assert_same_weights,
    autograd_gradient,
    config,
    lines,
    random_direction,
    random_model,
    step_gradient,
    weights,
)

SMALL = {"per_device_train_batch_size": 2, "logging_steps": 1}


def losses(trainer):
    return [
        {name for name in entry if name.endswith("_loss")} for entry in trainer.state.log_history if "loss" in entry
    ]


@pytest.mark.parametrize(("scores", "kept"), [([1, 3, 2], 3), ([1, 2, 3], 5)])
def test_a_run_closes_on_the_pairs_and_dev_decides_whether_that_is_kept(
    pair, rows, dev, corpus, tmp_path, scores, kept
):
    args = config(tmp_path, max_steps=5, closing_share=0.4, eval_steps=5, metric_for_best_model="scripted", **SMALL)
    trainer = SemiSupervisedTrainer(
        pair,
        args,
        train_dataset=rows[:8],
        eval_dataset=dev[:2],
        target_monolingual=corpus / "mono.en",
        compute_metrics=lambda _: {"scripted": scores[[0, 3, 5].index(trainer.state.global_step)]},
    )
    trainer.args.save_strategy, trainer.args.load_best_model_at_end = "steps", True
    trainer.train()
    assert ["target_loss" in names for names in losses(trainer)] == [True] * 3 + [False] * 2
    assert trainer.results["after"]["step"] == kept


def test_one_search_serves_several_steps_and_none_goes_past_the_joint_ones(pair, rows, corpus, tmp_path, monkeypatch):
    sizes, candidates = [], LiveSearch.candidates
    monkeypatch.setattr(LiveSearch, "candidates", lambda *given: sizes.append(len(given[1])) or candidates(*given))
    args = config(tmp_path, max_steps=10, k=1, steps_per_search=4, **SMALL)
    SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], target_monolingual=corpus / "mono.en").train()
    # The report watches four sentences, and a repeat is searched once.
    assert [size for size in sizes if size != 4] == pytest.approx([24, 24, 6], abs=2)


@pytest.mark.parametrize(("reuse", "searches"), [(True, 1), (False, 3)])
def test_repeated_text_is_weighed_again_without_a_search(pair, rows, corpus, tmp_path, monkeypatch, reuse, searches):
    searched, candidates = [], LiveSearch.candidates
    monkeypatch.setattr(LiveSearch, "candidates", lambda *given: searched.extend(given[1]) or candidates(*given))
    args, text = (
        config(tmp_path, max_steps=6, steps_per_search=2, reuse_latents=reuse, **SMALL),
        lines(corpus / "mono.en"),
    )
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], target_monolingual=text[:6])
    trainer.train()
    assert searched.count(text[5]) == searches
    assert len({entry["target_loss"] for entry in trainer.state.log_history if "target_loss" in entry}) == 6


@pytest.mark.parametrize("sides", [["target"], ["target", "source"]])
def test_trained_models_adapt_without_pairs_and_resume(pair, corpus, tmp_path, sides):
    text = {
        f"{side}_monolingual": lines(corpus / f"mono.{code}")[:9]
        for side, code in zip(sides, ("en", "zh"), strict=False)
    }

    def trained(folder, checkpoint=None):
        args = config(tmp_path / folder, save_strategy="steps", save_steps=2, latent_store=str(tmp_path), **SMALL)
        trainer = SemiSupervisedTrainer(copy.deepcopy(pair), args, **text)
        trainer.train(checkpoint)
        return trainer

    whole = trained("whole")
    assert losses(whole) == [{f"{side}_loss" for side in sides}] * 3  # two passes over nine sentences, six a step
    assert whole.settings.synthetic_tag == "" and whole.results["train"]["used_monolingual_sentences"]
    assert not torch.equal(whole.model.forward_model.lm_head.weight, pair.forward_model.lm_head.weight)
    assert_same_weights(trained("resumed", tmp_path / "whole/checkpoint-2").model, whole.model)


def test_without_pairs_a_translator_also_learns_what_it_wrote_at_the_start(pair, corpus, tmp_path):
    sentences = lines(corpus / "mono.en")[:6]
    forward, reverse = (Stock(one.model, one.tokenizer) for one in pair.eval().directions.values())
    latents = [text for [text] in reverse.latents(sentences, 1)]
    tokens = [sum(map(len, reverse.tokenizer(text_target=texts).input_ids)) for texts in (latents, sentences)]
    loss = forward.nll(latents, sentences) + 0.2 * reverse.nll(sentences, latents) * tokens[0] / tokens[1]
    options = {"k": 1, "copy_guard": False, "monolingual_batch_size": 6}
    found, _ = step_gradient(pair, tmp_path, {"target_monolingual": sentences}, **options)
    assert_close(found, autograd_gradient(pair, loss))
    assert list((tmp_path / "latents").iterdir())


def test_what_needs_pairs_is_refused_without_them(pair, rows, corpus, tmp_path):
    new = TranslationPair.from_scratch(rows[:20], "zh", "en", width=8)
    for model, options in [(new, {}), (pair, {"closing_share": 0.1}), (pair, {"max_oov_ratio": 0.1})]:
        with pytest.raises(InputError, match="parallel text"):
            SemiSupervisedTrainer(model, config(tmp_path, **options), target_monolingual=corpus / "mono.en").train()


def test_a_trained_model_keeps_its_own_rate_and_waits_for_a_new_partner(pair, rows, corpus, tmp_path):
    forward = pair.directions["forward"]
    mixed = TranslationPair(
        forward, Direction(random_model("marian", forward.tokenizer), forward.tokenizer, "en", "zh")
    )
    history = [weights(mixed)]
    note = [AtStep(step, lambda: history.append(weights(mixed))) for step in (1, 2)]
    args = config(tmp_path, max_steps=2, lr_scheduler_type="constant", k=1, **SMALL)
    SemiSupervisedTrainer(
        mixed, args, train_dataset=rows[:8], source_monolingual=corpus / "mono.zh", callbacks=note
    ).train()

    def moved(role, step):
        return max(
            float((one - history[step - 1][name]).abs().max()) for name, one in history[step].items() if role in name
        )

    assert moved("forward", 1) == 0 and moved("reverse", 1) > 1e-3
    assert moved("forward", 2) == pytest.approx(5e-5, rel=0.02)  # Adam's first step is its rate


def test_each_kind_of_t5_weight_moves_in_proportion_to_its_size(tmp_path):
    pair = TranslationPair(random_direction("t5"), random_direction("t5", 1, ("yy", "xx")))
    with torch.no_grad():
        for direction in pair.directions.values():
            direction.model.encoder.final_layer_norm.weight.uniform_()  # so that it counts as trained
        pair.forward_model.shared.weight *= 30
    before = weights(pair)
    args = config(tmp_path, max_steps=1, max_grad_norm=0, adam_epsilon=1e-20, extend_vocabulary="none")
    SemiSupervisedTrainer(pair, args, train_dataset=[{"xx": "a dog", "yy": "the cat"}]).train()
    names = [f"forward_model.{name}.weight" for name in ("shared", "encoder.block.0.layer.0.SelfAttention.q")]
    shares = [
        float((weights(pair)[name] - before[name]).abs().max() / before[name].square().mean().sqrt()) for name in names
    ]
    assert before[names[0]].std() > 100 * before[names[1]].std() and shares[0] == pytest.approx(shares[1], rel=0.1)


def test_each_step_is_tokenised_once_and_before_the_last_one_waits_for_its_gradient(
    pair, rows, corpus, tmp_path, monkeypatch
):
    events, encode, wait = [], EncodedBatch.of, NonFiniteGuard.on_pre_optimizer_step
    monkeypatch.setattr(EncodedBatch, "of", lambda *given: events.append(given[3]) or encode(*given))
    monkeypatch.setattr(
        NonFiniteGuard, "on_pre_optimizer_step", lambda *given, **more: events.append("wait") or wait(*given, **more)
    )
    args = config(tmp_path, max_steps=4, supervised_steps=1, closing_share=0.25, gradient_accumulation_steps=2, **SMALL)
    SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], target_monolingual=corpus / "mono.en").train()
    assert events == [0, 0, 1, 1, "wait", 2, 2, "wait", 3, 3, "wait", "wait"]  # over two epochs and three phases


def test_a_dry_run_times_both_models_in_the_phases_in_which_both_learn(pair, rows, corpus, tmp_path):
    args = config(tmp_path, max_steps=4, supervised_steps=2, closing_share=0.25, **SMALL)
    run = SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], target_monolingual=corpus / "mono.en")._run
    run.state.untrained.append("reverse")
    pairs = [next(iter(run.batches.loader()))]
    learners = [run.inputs(pairs, phase, 1)[0][0]["batch"].labelled.keys() & {"forward", "reverse"} for phase in (0, 3)]
    assert learners == [{"reverse"}, {"forward", "reverse"}]  # though no step has been taken
