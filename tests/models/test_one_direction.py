"""A pair from one pretrained model, and what its cards say of that model."""

import shutil

import pytest
from huggingface_hub import ModelCard
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_semisup import InputError, TranslationPair
from hf_semisup.experiments.run import trainer_for
from hf_semisup.hub.publishing import write_cards
from hf_semisup.options import RunOptions
from tests.families import write_checkpoint
from tests.tiny import assert_same_weights, config, lines


def test_a_t5_with_translation_tasks_serves_both_ways_in_any_language(rows, tmp_path):
    tasks = {"task_specific_params": {"translation_en_to_de": {"prefix": "translate English to German: "}}}
    folder = write_checkpoint("t5", tmp_path / "t5", [row["en"] for row in rows[:40]], [], **tasks)
    for models in ((folder, folder), (folder, None), (None, folder)):
        pair = TranslationPair.from_models(*models, "en", "isl_Latn")
        prefixes = [one.prefix for one in pair.directions.values()]
        assert prefixes == ["translate English to Icelandic: ", "translate Icelandic to English: "]
        assert pair.sharing == "all"


def test_a_model_that_cannot_translate_back_needs_text(trained):
    with pytest.raises(InputError, match="Give a second model, or text="):
        TranslationPair.from_models(trained / "forward", None, "zh", "en")


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_a_run_with_one_new_direction_resumes_and_names_its_base(lora_rank, trained, corpus, tmp_path):
    base = shutil.copytree(trained / "reverse", tmp_path / "models--org--small/snapshots/abc")
    (base / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    for language in ("zh", "en"):
        (tmp_path / f"train.{language}").write_text("\n".join(lines(corpus / f"train.{language}")[:8]), "utf-8")
    options = RunOptions("zh", "en", train=str(tmp_path / "train"), reverse_model=str(base), width=8, filter_text=False)

    def train(name, **settings):
        args = config(
            tmp_path / name, max_steps=2, save_strategy="steps", save_steps=1, lora_rank=lora_rank, **settings
        )
        trainer = trainer_for(options, args)
        assert not trainer.model.is_new
        trainer.train()
        return trainer.model

    whole = train("whole")
    assert (whole.forward_model.config.d_model, whole.reverse_model.config.d_model) == (8, 32)
    assert whole.forward_model.get_encoder().layers[0].fc1.weight.requires_grad
    resumed = train("resumed", resume_from_checkpoint=str(tmp_path / "whole/checkpoint-1"))
    assert_same_weights(resumed, whole)
    write_cards(resumed, {}, tmp_path / "cards", {})
    cards = [ModelCard.load(tmp_path / "cards" / role / "README.md").data for role in ("forward", "reverse")]
    assert [(one.base_model, one.license) for one in cards] == [(None, None), ("org/small", "cc-by-4.0")]


def test_a_card_names_no_folder(trained, tmp_path):
    base = shutil.copytree(trained / "forward", tmp_path / "base")
    (base / "README.md").write_text(f"---\nlicense: mit\nbase_model: {tmp_path}\n---\n")
    loaded = tuple(one.from_pretrained(base) for one in (AutoModelForSeq2SeqLM, AutoTokenizer))
    write_cards(TranslationPair.from_models(loaded, trained / "reverse", "zh", "en"), {}, tmp_path, {})
    card = (tmp_path / "forward/README.md").read_text()
    assert "license: mit" in card and "base_model" not in card
