"""Telling a language from others, whether or not the identifier knows it."""

from collections import Counter
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import regex

from hf_semisup.corpus.normalising import words
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.errors import InputError
from hf_semisup.languages import base_language, script_of

SCRIPTS = (
    "Latin Han Cyrillic Arabic Devanagari Hiragana Katakana Hangul Greek Hebrew Thai Bengali Tamil Telugu Kannada "
    "Malayalam Gujarati Gurmukhi Oriya Sinhala Lao Khmer Myanmar Tibetan Ethiopic Georgian Armenian Yi "
    "Javanese Balinese Tai_Tham"
)
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}})" for name in SCRIPTS.split()) + r"|(?P<Other>\p{L})")
_IDENTIFIER_NAMES = {"nb": "no"}
_UNICODE_SCRIPTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani"}
_FEWEST_PAIRS_TO_SWAP, _FEWEST_PAIRS_TO_NAME = 3, 20  # fewer may mislead
_JUDGED = 300  # sentences of a sample that the identifier sees
_ENOUGH_TO_CALIBRATE = 100
_FAMILIAR_SHARE = 0.5
_FOREIGN_ODDS = 30
_FEWEST_CHARACTERS = 12


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # its model takes half a second to load

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _label(language: str) -> str | None:
    """The identifier's name for a language, if it knows it."""
    name = _IDENTIFIER_NAMES.get(base_language(language), base_language(language))
    return name if name in _identifier().nb_classes else None


def _spread(sentences: list[str], most: int = _JUDGED) -> list[str]:
    return sentences[:: len(sentences) // most + 1]


def script_shares(sentences: Iterable[str]) -> dict[str, float]:
    """Each script's share of the letters."""
    counts = Counter[str]()
    for character, count in Counter("".join(sentences)).items():
        if character.isalpha() and (found := _SCRIPT.match(character)):
            counts[found.lastgroup] += count
    return {script: count / counts.total() for script, count in counts.items()}


def script_pattern(sentences: Iterable[str]) -> regex.Pattern | None:
    """Matches a letter of the scripts in which these are written. None if they are too rare to have a name here."""
    usual = [script for script, share in script_shares(sentences).items() if share > 0.05]
    return regex.compile("|".join(rf"\p{{{script}}}" for script in usual)) if usual and "Other" not in usual else None


def _odds_against(sentence: str, labels: Iterable[str]) -> tuple[str, float]:
    """The likeliest language, and how much likelier it is than any of `labels`."""
    chances = dict(_identifier().rank(sentence))
    best = next(iter(chances))
    return best, chances[best] / max([1e-30, *map(chances.__getitem__, labels)])


def _longest(sentences: list[str]) -> list[str]:
    """A sample of those that are told best."""
    return _spread(sorted(sentences, key=len)[len(sentences) // 2 :], 60)


def _clearly_other(sentences: list[str], language: str) -> str | None:
    """The one language that the sentences are in, if that is far from the one that they should be in."""
    if not (own := _label(language)):
        return None
    judged = [_odds_against(sentence, [own]) for sentence in _longest(sentences)]
    label, count = next(iter(Counter(label for label, odds in judged if odds > _FOREIGN_ODDS).most_common(1)), ("", 0))
    return label if count > 0.75 * len(judged) else None


def refuse_other_languages(pairs: list[Pair], languages: Pair, name: str) -> None:
    """A language that the identifier lacks is never the reason, nor a script in which it has not seen a language."""
    if len(pairs) < _FEWEST_PAIRS_TO_SWAP:
        return
    sides = [[pair[index] for pair in pairs] for index in (0, 1)]
    labels = [Counter(_identifier().classify(sentence)[0] for sentence in _longest(side)) for side in sides]
    for own, other in ((0, 1), (1, 0)):
        here, there = (labels[index][_label(languages[own])] / labels[index].total() for index in (own, other))
        if here < 0.2 and there > 0.7:
            raise InputError(
                f"In {name}, the {languages[other]} text looks like {languages[own]}, and the {languages[own]} "
                "text does not. Swap them."
            )
    for side, language in zip(sides, languages, strict=True) if len(pairs) >= _FEWEST_PAIRS_TO_NAME else ():
        if (found := _clearly_other(side, language)) and _has_usual_script(side, language):
            raise InputError(
                f"In {name}, the {language} text looks like {found}. Correct the language's code or, if it is right, "
                "set filter_text to false."
            )


def _has_usual_script(sentences: list[str], language: str) -> bool:
    code = script_of(base_language(language)) or "Latn"
    usual = _UNICODE_SCRIPTS.get(code, code)
    return sum(bool(regex.search(rf"\p{{Script={usual}}}", one)) for one in sentences) > len(sentences) / 2


class LanguageFilter:
    """Finds the sentences of a corpus that are in another language.

    A sentence whose words are mostly familiar passes, and so few reach the identifier. `known` are the parallel
    text's sentences, which show how the identifier misreads this language. `sample` is of the corpus itself.
    """

    def __init__(self, language: str, known: list[str], vocabulary: Iterable[str], sample: list[str]) -> None:
        self._language, self._known, self._sample, self._vocabulary = language, known, sample, set(vocabulary)
        self._script = script_pattern(known)
        self._is_latin = script_shares(known or sample).get("Latin", 0) > 0.5

    def _familiar_share(self, sentence: str) -> float:
        found = words(sentence)
        return sum(map(len, filter(self._vocabulary.__contains__, found))) / max(sum(map(len, found)), 1)

    @cached_property
    def _calibration(self) -> tuple[set[str], float] | None:
        """The labels that stand for this language, and the odds against them that it hardly ever reaches."""
        own, known = _label(self._language), _spread(self._known)
        labels = Counter(_identifier().classify(sentence)[0] for sentence in known)
        if own and not known and not _has_usual_script(self._sample, self._language):
            own = None if _clearly_other(self._sample, self._language) is None else own
        is_recognised = own and labels[own] >= len(known) // 4
        if not is_recognised and len(known) < _ENOUGH_TO_CALIBRATE:
            return None
        accepted = {label for label, count in labels.items() if count > 1 and count >= 0.03 * len(known)}
        accepted |= {own} if own else set()
        odds = sorted(_odds_against(sentence, accepted)[1] for sentence in known)
        most = max(_FOREIGN_ODDS, odds[-len(odds) // 200 - 1] * (1 if is_recognised else 10) if len(odds) > 1 else 0)
        # A small parallel text has too few words to spare the identifier, so the corpus's own are added.
        for sentence in _spread(self._sample, 3_000) if is_recognised and len(self._vocabulary) < 5_000 else ():
            if _identifier().classify(sentence)[0] == own:
                self._vocabulary.update(words(sentence))
        return accepted, most

    def is_foreign(self, sentence: str) -> bool:
        if self._script and len(self._known) >= _ENOUGH_TO_CALIBRATE and not self._script.search(sentence):
            return True
        if len(sentence) < _FEWEST_CHARACTERS and sentence.isascii() and self._is_latin:  # too little to judge by
            return False
        calibration = self._calibration
        if self._familiar_share(sentence) > _FAMILIAR_SHARE or not calibration:
            return False
        return _odds_against(sentence, calibration[0])[1] > calibration[1]
