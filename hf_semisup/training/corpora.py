"""All the training text of a run: checked, cleaned and measured before the first step."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from hf_semisup.config import SemiSupervisedConfig
from hf_semisup.corpus.cleaning import Rules, Sieve, Tally, held_out_wordings, pair_rules, sentence_rules, vocabulary_of
from hf_semisup.corpus.monolingual import MonolingualInput, MonolingualText
from hf_semisup.corpus.parallel import HeldOutSet, Pair, Row, pairs_of
from hf_semisup.corpus.scripts import refuse_swapped
from hf_semisup.errors import InputError
from hf_semisup.models.direction import Direction
from hf_semisup.models.pair import TranslationPair

# For each side's text: the role of the model that translates it, and of the model that rebuilds it.
ROUTES = {"target": ("reverse", "forward"), "source": ("forward", "reverse")}

_STREAM_SAMPLE = 10_000
_MEASURED_AT_ONCE = 10_000
_MAX_UNKNOWN_SHARE = 0.1


def sentence_lengths(reader: Direction, writer: Direction, sentences: list[str]) -> list[int]:
    """Tokens in each sentence, as one model's input or the other's output, whichever is more."""
    encoded = zip(reader.encode_sources(sentences), writer.encode_targets(sentences), strict=True)
    return [max(len(read), len(written)) for read, written in encoded]


def pair_lengths(model: TranslationPair, pairs: list[Pair]) -> list[int]:
    forward, reverse = model.directions.values()
    lengths: list[int] = []
    for start in range(0, len(pairs), _MEASURED_AT_ONCE):
        sources, targets = map(list, zip(*pairs[start : start + _MEASURED_AT_ONCE], strict=True))
        lengths += map(max, sentence_lengths(forward, reverse, sources), sentence_lengths(reverse, forward, targets))
    return lengths


def _refuse_unknown_tokens(direction: Direction, targets: list[str]) -> None:
    unknown = direction.tokenizer.unk_token_id
    encoded = direction.encode_targets(targets)
    share = sum(tokens.count(unknown) for tokens in encoded) / sum(map(len, encoded))
    if share > _MAX_UNKNOWN_SHARE:
        characters = [character for character, _ in Counter("".join(targets)).most_common(200)]
        lost = [
            c for c, tokens in zip(characters, direction.encode_targets(characters), strict=True) if unknown in tokens
        ]
        raise InputError(
            f"The {direction.name} model cannot write this {direction.target_lang} text: {share:.0%} of its tokens "
            f"are unknown, and characters such as {' '.join(lost[:10])} are lost. Use a model made for the language."
        )


@dataclass(frozen=True)
class FilteredText:
    text: MonolingualText
    rules: Rules[str]

    def first(self, count: int) -> list[str]:
        return list(islice(filter(Sieve(self.rules).keeps, islice(self.text.in_order(), _STREAM_SAMPLE)), count))


class Corpora:
    def __init__(
        self,
        model: TranslationPair,
        args: SemiSupervisedConfig,
        parallel: Iterable[Row] | None,
        monolingual: dict[str, MonolingualInput | None],
        synthetic: Iterable[Row] | None,
        held_out: Iterable[HeldOutSet],
    ) -> None:
        self._model = model
        self._held_out = held_out_wordings(held_out)
        self.max_tokens = min(args.max_sentence_tokens, *(one.max_tokens for one in model.directions.values()))
        self.tallies: dict[str, Tally] = {}
        self.pairs: list[Pair] = []
        self.lengths: list[int] = []
        self.synthetic: list[Pair] = []
        self.monolingual: dict[str, FilteredText] = {}
        if parallel is None:  # a trainer that only evaluates
            return

        self.pairs, self.lengths = self._clean_pairs(parallel, "parallel")
        sources, targets = map(list, zip(*self.pairs, strict=True))
        _refuse_unknown_tokens(model.directions["forward"], targets[:500])
        _refuse_unknown_tokens(model.directions["reverse"], sources[:500])
        if synthetic is not None and args.synthetic_weight:
            self.synthetic, _ = self._clean_pairs(synthetic, "synthetic")
        for side, known in (("target", targets), ("source", sources)):
            if (given := monolingual[side]) is not None and getattr(args, f"{side}_weight"):
                vocabulary = vocabulary_of(known if args.max_oov_ratio is not None else ())
                rules = sentence_rules(self._held_out, vocabulary, args.max_oov_ratio)
                self.monolingual[side] = self._survey(MonolingualText(given, f"{side}_monolingual"), rules)
        if len(self.monolingual) == 2:
            samples = (self.monolingual[side].text.in_order() for side in ("source", "target"))
            refuse_swapped(dict(zip(model.languages, samples, strict=True)), "the monolingual files")

    @property
    def has_joint_steps(self) -> bool:
        return bool(self.monolingual or self.synthetic)

    def _clean_pairs(self, rows: Iterable[Row], name: str) -> tuple[list[Pair], list[int]]:
        languages = self._model.languages
        sieve = Sieve(pair_rules(self._held_out))
        pairs = list(filter(sieve.keeps, pairs_of(rows, languages, f"the {name} text")))
        sides = ((pair[0] for pair in pairs), (pair[1] for pair in pairs))
        refuse_swapped(dict(zip(languages, sides, strict=True)), f"the {name} text")
        measured = zip(pairs, pair_lengths(self._model, pairs), strict=True)
        fitting = [(pair, length) for pair, length in measured if length <= self.max_tokens]
        self.tallies[name] = Tally(len(fitting), sieve.tally.dropped + Counter({"too long": len(pairs) - len(fitting)}))
        self.tallies[name].require_some(f"the {name} text")
        return [pair for pair, _ in fitting], [length for _, length in fitting]

    def _survey(self, text: MonolingualText, rules: Rules[str]) -> FilteredText:
        """Read the text once now, so that a fault in it does not wait for the middle of training."""
        sieve = Sieve(rules)
        lines = text.in_order()
        for line in islice(lines, None if text.is_finite else _STREAM_SAMPLE):
            sieve.keeps(line)
        is_whole = next(lines, None) is None
        self.tallies[text.name if is_whole else f"{text.name} (first {_STREAM_SAMPLE:,} lines)"] = sieve.tally
        sieve.tally.require_some(text.name)
        return FilteredText(text, rules)
