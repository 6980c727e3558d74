"""A comparison's forward models once more, with their beams reranked by a language model."""

from pathlib import Path

from hf_semisup.callbacks.checkpoints import TRANSLATIONS_NAME
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.decoding.translation import best_texts, translation_lists
from hf_semisup.evaluation import reranking
from hf_semisup.experiments.language_model import train_language_model
from hf_semisup.files import write_lines
from hf_semisup.hardware import best_device
from hf_semisup.models.direction import Direction
from hf_semisup.models.language_model import LanguageModel

NEW = "new"
WITH_LM = " + LM"


def new_language_model(folder: Path, text: TrainingText) -> LanguageModel:
    if not folder.exists():
        train_language_model(text.monolingual["target"], folder)
    return LanguageModel.load(folder)


def _lists(direction: Direction, sources: list[str], model: LanguageModel) -> reranking.Lists:
    beams = max(direction.model.generation_config.num_beams, reranking.BEAMS)
    return reranking.with_language_model(translation_lists(direction, sources, num_beams=beams), model)


def add_reranked_systems(
    runs: dict[str, Path],
    outputs: dict[str, dict[str, list[str]]],
    model: LanguageModel,
    text: TrainingText,
    lowercase: bool,
    trust_remote_code: bool,
) -> dict[str, float]:
    """Add a system for each run to `outputs`, which are by set and system. Gives the weights that dev chose."""
    source, target = text.languages
    dev, weights = next(iter(text.held_out)), {}
    for name, run in runs.items():
        direction = Direction.load(run / "forward", trust_remote_code=trust_remote_code)
        direction.model.to(best_device())
        lists = {key: _lists(direction, held_out.all_inputs(source), model) for key, held_out in text.held_out.items()}
        weight = reranking.choose_weight(
            text.held_out[dev].scored(lists[dev]), text.held_out[dev].references[target], target, lowercase
        )
        weights[name + WITH_LM] = weight
        for key, rows in lists.items():
            found = best_texts(reranking.reranked(rows, weight))
            outputs[key][name + WITH_LM] = text.held_out[key].scored(found)
            write_lines(run / TRANSLATIONS_NAME / f"{key}.{direction.name}.lm.txt", found)
    return weights
