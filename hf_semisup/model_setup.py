"""Making a pair ready for a run: its decoding settings, adapters and vocabulary."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from torch.optim import Optimizer
from transformers import Seq2SeqTrainer, set_seed

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.training_text import TrainingText
from hf_semisup.models.embeddings import train_embeddings
from hf_semisup.models.lora import add_adapters
from hf_semisup.models.new.tokenizer import is_made_here
from hf_semisup.models.token_statistics import shown
from hf_semisup.models.vocabulary import Vocabulary
from hf_semisup.pair import TranslationPair

_SHARE_WORTH_EMBEDDINGS = 0.001  # of all characters
_SAMPLE = 50_000  # lines of each corpus
_SIDES = ("source", "target")


def configure_models(model: TranslationPair, config: SemiSupervisedConfig) -> None:
    if config.lora_rank:
        set_seed(config.seed)
    for direction in model.directions.values():
        direction.fast_path = config.fast_path
        if config.generation_config is not None:
            direction.update_generation_config(Seq2SeqTrainer.load_generation_config(config.generation_config))
        # Saved with the models, so that they decode as they were scored.
        beams = config.generation_num_beams or direction.model.generation_config.num_beams
        generation = direction.model.generation_config = direction.generation_settings(num_beams=beams)
        if config.generation_max_length:
            generation.max_length, generation.max_new_tokens = config.generation_max_length, None
        if config.lora_rank and not direction.is_new:  # a new model beside a pretrained one trains in full
            add_adapters(direction.model, config.lora_rank, config.lora_alpha)
            if direction.has_new_language:
                train_embeddings(direction.model)


def _batches(text: TrainingText) -> Iterator[tuple[str, list[str]]]:
    """All the training text, with its language. Dev and test sets have no say."""
    for index, side in enumerate(_SIDES):
        sentences = text.monolingual[side].in_order() if side in text.monolingual else ()
        lines = chain((pair[index] for pair in chain(text.pairs, text.synthetic)), sentences)
        yield from ((text.languages[index], part) for part in chunks_within(lines, len, 1 << 20))


def _characters(text: TrainingText) -> dict[str, Counter[str]]:
    counts = {language: Counter[str]() for language in text.languages}
    for language, lines in _batches(text):
        counts[language].update("".join(lines))
    return counts


def _samples(text: TrainingText) -> dict[str, list[str]]:
    """Lines of each language that no seed or rank changes."""
    samples = {code: [pair[n] for pair in text.pairs.sample(_SAMPLE)] for n, code in enumerate(text.languages)}
    for side, sentences in text.monolingual.items():
        samples[text.language_of[side]] += islice(sentences.shuffled("vocabulary"), _SAMPLE)
    return samples


def _extend(
    vocabulary: Vocabulary, counts: dict[str, Counter[str]], samples: dict[str, list[str]] | None
) -> Iterator[str]:
    """With no `samples`, only unknown characters are added. Says what has changed."""
    pieces = vocabulary.number_pieces(samples) if samples else []
    characters = vocabulary.make_lossless(counts) if samples else vocabulary.add_missing_characters(counts)
    subwords = vocabulary.add_subwords(samples) if samples else []
    for kind, tokens in (("characters", characters), ("subwords", subwords + pieces)):
        if tokens:
            yield f"gained {len(tokens):,} {kind}, such as {shown(tokens)}"
    if samples and vocabulary.keep_spaces(samples):
        yield "now keeps the spaces before punctuation"
    # Adapters can do without a few rare characters, and a large model's embeddings take much memory to train.
    shares = (sum(map(own.__getitem__, characters)) / max(own.total(), 1) for own in counts.values())
    if subwords or max(shares) > _SHARE_WORTH_EMBEDDINGS:
        for direction in vocabulary.directions:
            train_embeddings(direction.model)


def fit_vocabularies(
    model: TranslationPair, text: TrainingText, optimizer: Optimizer | None, extension: str, trim: bool
) -> list[str]:
    """Fit the vocabularies of pretrained models to the text. Gives a line about each change, and none a second time."""
    pretrained = [one for one in model.directions.values() if not is_made_here(one.tokenizer)]
    if not pretrained:
        return []
    groups = [[one] for one in pretrained] if model.sharing == "none" else [pretrained]
    counts = _characters(text) if extension != "none" else {}
    samples = _samples(text) if extension == "subwords" else None
    lines, names_before = list[str](), {weight: name for name, weight in model.named_parameters()}
    for vocabulary in map(Vocabulary, groups):
        changes = list(_extend(vocabulary, counts, samples)) if counts else []
        if trim and (dropped := vocabulary.trim(_batches(text))):
            changes.append(
                f"lost {dropped:,} tokens that neither language needs, and has {len(vocabulary.tokenizer):,}"
            )
        names = " and ".join(one.name for one in vocabulary.directions)
        lines += [f"The {names} vocabulary {change}" for change in changes]
    for own in optimizer.param_groups if optimizer and lines else ():  # the user's, which holds the old embeddings
        own["params"] = [
            model.get_parameter(names_before[one]) if one in names_before else one for one in own["params"]
        ]
    return lines
