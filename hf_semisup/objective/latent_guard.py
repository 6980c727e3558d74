"""What makes a latent unfit to learn from. The real pairs show how alike true translations are."""

from collections import Counter
from dataclasses import dataclass

import regex

from hf_semisup.corpus.identification import script_pattern
from hf_semisup.corpus.normalising import LETTER, match_key, words
from hf_semisup.corpus.pair_store import Pair
from hf_semisup.corpus.repetition import changes_numbers, is_loop

FAULTS = ("copy", "wrong_language", "loop", "changed_number")

_COPY_OVERLAP = 0.5  # names and numbers alone seldom come to that
_CLOSE_OVERLAP = 0.8


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first | second), 1)


@dataclass(frozen=True)
class LatentGuard:
    """Finds the faults of latents in one language."""

    most_overlap: float
    script: regex.Pattern | None
    own_words: set[str]  # those that only the latents' side of the parallel text has
    other_words: set[str]
    most_other_words: int
    typical_other_words: set[str]

    @classmethod
    def of(cls, sample: list[Pair], own: Counter[str], other: Counter[str]) -> "LatentGuard":
        """`sample` has real sentences and their translations into the latents' language, whose words `own` counts."""
        split = [(set(words(sentence)), set(words(latent))) for sentence, latent in sample]
        overlaps = sorted(_overlap(*pair) for pair in split)
        # Each sample pair is judged as if the parallel text lacked it.
        borrowed = sorted(
            sum(own[word] == 1 and other[word] > (word in sentence) for word in latent) for sentence, latent in split
        )
        rare = len(split) * 199 // 200
        most_overlap, most_borrowed = (overlaps[rare], borrowed[rare]) if len(split) >= 50 else (0, 0)
        typical = {word for word, count in other.items() if count > 4 * own[word]}
        script = script_pattern(latent for _, latent in sample)
        return cls(
            max(most_overlap, _COPY_OVERLAP),
            script,
            own.keys() - other,
            other.keys() - own,
            max(most_borrowed, 1),
            typical,
        )

    def _is_copy(self, latent: str, sentence: str, found: set[str]) -> bool:
        if not (_overlap(found, set(words(sentence))) > self.most_overlap or match_key(latent) == match_key(sentence)):
            return False
        # Close languages write many sentences alike. There, a copy shows by a word that is typical of the other one.
        is_close = self.most_overlap >= _CLOSE_OVERLAP and self.typical_other_words
        return not is_close or not found.isdisjoint(self.typical_other_words)

    def faults(self, latent: str, sentence: str) -> list[str]:
        found = set(words(latent))
        is_in_other_script = self.script and not self.script.search(latent) and LETTER.search(latent)
        has = (
            self._is_copy(latent, sentence, found),
            is_in_other_script
            or len(found & self.other_words) > max(len(found & self.own_words), self.most_other_words),
            is_loop(latent, sentence),
            changes_numbers(latent, sentence),
        )
        return [fault for fault, is_found in zip(FAULTS, has, strict=True) if is_found]
