"""The training text as a run's models see it: measured in their tokens, and checked against their vocabularies."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from hf_semisup.corpus.augmentation import Augmentation
from hf_semisup.corpus.backoff import Backoff, Simplifier, simplifiers
from hf_semisup.corpus.batching import chunks_within
from hf_semisup.corpus.cleaning import LineCounts, vocabulary_of
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.corpus.pair_store import Pair, PairStore
from hf_semisup.corpus.statistics import sampled_sides
from hf_semisup.corpus.training_text import TrainingText, kept_sentences, require_languages
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction
from hf_semisup.models.token_statistics import token_details
from hf_semisup.models.tokens import Example
from hf_semisup.objective.latent_guard import LatentGuard
from hf_semisup.pair import TranslationPair

# For each side's text: the role of the model that translates it, and of the model that rebuilds it.
ROUTES = {"target": ("reverse", "forward"), "source": ("forward", "reverse")}

_SAMPLE = 1_000
_SENTENCES_FOR_WORDS = 20_000
_MOST_ADDED_TOKENS = 16  # a prefix and special tokens
_MEASURED_AT_ONCE = 10_000


def sentence_lengths(reader: Direction, writer: Direction, sentences: list[str]) -> list[int]:
    """Tokens in each sentence, as one model's input or the other's output, whichever is more."""
    if reader.tokenizer is writer.tokenizer and reader.tokenizer.is_fast and not reader.prefix:
        # The two differ only in their special tokens.
        extra = max(len(reader.encode_sources([""])[0]) - len(writer.encode_targets([""])[0]), 0)
        return [len(written) + extra for written in writer.encode_targets(sentences)]
    encoded = zip(reader.encode_sources(sentences), writer.encode_targets(sentences), strict=True)
    return [max(len(read), len(written)) for read, written in encoded]


def pair_lengths(model: TranslationPair, pairs: list[Pair]) -> list[int]:
    forward, reverse = model.directions.values()
    sources, targets = map(list, zip(*pairs, strict=True))
    return list(map(max, sentence_lengths(forward, reverse, sources), sentence_lengths(reverse, forward, targets)))


def examples_of(
    direction: Direction, role: str, pairs: list[Pair], rewritten: Callable[[str], str] = str
) -> list[Example]:
    given, wanted = (0, 1) if role == "forward" else (1, 0)
    sources = direction.encode_sources([rewritten(pair[given]) for pair in pairs])
    encoded = zip(sources, direction.encode_targets([pair[wanted] for pair in pairs]), strict=True)
    return [example for example in encoded if max(map(len, example)) <= direction.max_tokens]


class Corpora:
    """`terms` names the text that has a weight in the loss: any of target, source and synthetic."""

    def __init__(
        self,
        model: TranslationPair,
        text: TrainingText,
        terms: list[str],
        max_tokens: int,
        max_oov_ratio: float | None,
        backoff: str | Simplifier,
    ) -> None:
        require_languages(text, model.languages)
        self.model, self.text = model, text
        self.max_tokens = min(max_tokens, *(one.max_tokens for one in model.directions.values()))
        if not text.pairs and (max_oov_ratio is not None or backoff != "none"):
            raise InputError("max_oov_ratio and backoff go by the words of the parallel text, and there is none.")
        self.counts: dict[str, LineCounts] = {}
        self.pairs, self.lengths = self._fitting(text.pairs, "parallel")
        self.synthetic, _ = self._fitting(text.synthetic if "synthetic" in terms else PairStore(), "synthetic")
        self.monolingual: dict[str, MonolingualText] = {}
        for side in filter(terms.__contains__, text.monolingual):
            self.monolingual[side], counts = kept_sentences(
                text, side, max_oov_ratio, {"too long": partial(self._is_too_long, side)}
            )
            counts.require_kept(f"{side}_monolingual")
            if not self.pairs:
                sample = list(islice(self.monolingual[side].in_order(), _SAMPLE))
                counts = replace(counts, details=counts.details + self._token_details({text.language_of[side]: sample}))
            self.counts[f"{side}_monolingual"] = counts
        self.has_joint_steps = bool(self.monolingual or self.synthetic)
        self.backoff_name = backoff if isinstance(backoff, str) else getattr(backoff, "__qualname__", "a function")
        # A supervised run may prepare the reverse model for reverse self-training.
        languages = [text.language_of[side] for side in self.monolingual or ["target"]]
        self.backoffs = {
            language: Backoff.of(simplifier, language, text.vocabularies[language])
            for language, simplifier in simplifiers(backoff, languages).items()
        }

    def directions_of(self, side: str) -> tuple[Direction, Direction]:
        """The translator and the reconstructor of a side's text."""
        translator, reconstructor = ROUTES[side]
        return self.model.directions[translator], self.model.directions[reconstructor]

    def _is_too_long(self, side: str, sentence: str) -> bool:
        if len(sentence.encode()) + _MOST_ADDED_TOKENS <= self.max_tokens:  # a token has at least one byte
            return False
        return sentence_lengths(*self.directions_of(side), [sentence])[0] > self.max_tokens

    @cached_property
    def monolingual_size(self) -> tuple[int, float]:
        """The sentences of the larger side, and the mean tokens in a sentence."""
        lengths = [
            length
            for side, text in self.monolingual.items()
            for length in sentence_lengths(*self.directions_of(side), list(islice(text.in_order(), _SAMPLE)))
        ]
        sizes = [self.counts[f"{side}_monolingual"].kept for side in self.monolingual]
        return max(sizes, default=0), sum(lengths) / (len(lengths) or 1)

    @cached_property
    def augmentation(self) -> Augmentation:
        return Augmentation.of(self.pairs)

    @cached_property
    def _vocabularies(self) -> dict[str, Counter[str]]:
        """Each language's words in the pairs or, without any, in the monolingual text."""
        if self.pairs or len(self.monolingual) < len(ROUTES):
            return self.text.vocabularies
        return {
            self.text.language_of[side]: vocabulary_of(islice(text.in_order(), _SENTENCES_FOR_WORDS))
            for side, text in self.monolingual.items()
        }

    def latent_guard(self, language: str) -> LatentGuard:
        """For latents in this language."""
        index, vocabularies = self.model.languages.index(language), self._vocabularies
        sample = [(pair[1 - index], pair[index]) for pair in self.pairs.sample(_SAMPLE)]
        return LatentGuard.of(sample, vocabularies[language], vocabularies[self.model.languages[1 - index]])

    def _token_details(self, samples: dict[str, list[str]]) -> list[str]:
        return [
            line
            for one in self.model.directions.values()
            for line in token_details(one.tokenizer, (one.source_lang, one.target_lang), samples)
        ]

    def _fitting(self, pairs: PairStore, name: str) -> tuple[PairStore, np.ndarray]:
        """The pairs that are not too long for the models, and their lengths."""
        if not pairs:
            return pairs, np.zeros(0, np.int16)
        details = self._token_details(dict(zip(self.model.languages, sampled_sides(pairs), strict=True)))
        parts = chunks_within(pairs, lambda _: 1, _MEASURED_AT_ONCE)
        lengths = np.concatenate([np.array(pair_lengths(self.model, part), np.int16) for part in parts])
        fits, read = lengths <= self.max_tokens, self.text.counts[name]
        dropped = read.dropped + Counter({"too long": int((~fits).sum())})
        self.counts[name] = LineCounts(int(fits.sum()), dropped, read.details + details, read.examples)
        self.counts[name].require_kept(f"the {name} text")
        return pairs.select(fits), lengths[fits]
