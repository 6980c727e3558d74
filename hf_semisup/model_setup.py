"""Making a pair ready for a run: its device, decoding settings, adapters and vocabulary."""

from collections import Counter
from itertools import chain

from torch.optim import Optimizer
from transformers import Seq2SeqTrainer, set_seed

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.models.direction import Direction
from hf_semisup.models.lora import add_adapters
from hf_semisup.models.sharing import sharing_of
from hf_semisup.models.vocabulary import extended_tokenizer, grow_embeddings, missing_characters
from hf_semisup.pair import TranslationPair

_SHARE_WORTH_EMBEDDINGS = 0.001  # of all characters


def configure_models(model: TranslationPair, config: SemiSupervisedConfig) -> None:
    model.to(config.device)
    if config.lora_rank:
        set_seed(config.seed)
    for direction in model.directions.values():
        direction.fast_path = config.fast_path
        if config.generation_config is not None:
            direction.update_generation_config(Seq2SeqTrainer.load_generation_config(config.generation_config))
        # Saved with the models, so that they decode as they were scored.
        generation = direction.model.generation_config
        generation.num_beams = config.generation_num_beams or generation.num_beams
        if generation.num_beams == 1:  # or transformers refuses to save the model
            generation.early_stopping = generation.length_penalty = None
        if config.generation_max_length:
            generation.max_length, generation.max_new_tokens = config.generation_max_length, None
        if config.lora_rank:
            add_adapters(direction.model, config.lora_rank, config.lora_alpha)


def _characters(text: TrainingText) -> dict[str, Counter[str]]:
    """Of each language's training text. Dev and test sets have no say."""
    counts = {language: Counter[str]() for language in text.languages}
    for index, side in enumerate(("source", "target")):
        sentences = text.monolingual[side].in_order() if side in text.monolingual else ()
        for part in chunks_within(
            chain((pair[index] for pair in chain(text.pairs, text.synthetic)), sentences), len, 1 << 20
        ):
            counts[text.languages[index]].update("".join(part))
    return counts


def fit_vocabularies(
    model: TranslationPair, text: TrainingText, optimizer: Optimizer | None, extension: str, trim: bool
) -> list[str]:
    """Add the characters that a model cannot read or write. Gives a line about each model that has changed."""
    directions, lines = list(model.directions.values()), list[str]()
    if extension == "none" or not any(
        missing_characters(one.tokenizer, "\U0010fffd", "text") for one in directions
    ):  # they spell in bytes
        return lines
    counts, names_before = _characters(text), {weight: name for name, weight in model.named_parameters()}
    for group in (
        ([one] for one in directions) if sharing_of(*(one.model for one in directions)) == "none" else [directions]
    ):
        sides = [
            (one, side, code)
            for one in group
            for side, code in (("text", one.source_lang), ("text_target", one.target_lang))
        ]
        missing = sorted(
            {*chain(*(missing_characters(one.tokenizer, counts[code], side) for one, side, code in sides))}
        )
        if not missing:
            continue
        tokenizers = [extended_tokenizer(one.tokenizer, missing) for one in group]
        grow_embeddings([one.model for one in group], group[0].tokenizer, tokenizers[0])
        # Adapters can do without a few rare characters, and a large model's embeddings take much memory to train.
        is_common = any(
            sum(map(own.__getitem__, missing)) > _SHARE_WORTH_EMBEDDINGS * own.total() for own in counts.values()
        )
        for one, tokenizer in zip(group, tokenizers, strict=True):
            Direction.__init__(one, one.model, tokenizer, one.source_lang, one.target_lang, one.prefix)
            for layer in (one.model.get_input_embeddings(), one.model.get_output_embeddings()) if is_common else ():
                layer.requires_grad_(True)
        names = " and ".join(one.name for one in group)
        lines.append(f"The {names} vocabulary gained {len(missing):,} characters, such as {' '.join(missing[:10])}")
    for own in optimizer.param_groups if optimizer and lines else ():  # the user's, which holds the old embeddings
        own["params"] = [
            model.get_parameter(names_before[one]) if one in names_before else one for one in own["params"]
        ]
    return lines
