"""Word-form coverage: how a system does on the forms that its parallel text never showed it."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from hf_semisup.corpus.cleaning import forms_found
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.corpus.normalising import words


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _unseen(text: str, seen: Container[str]) -> Counter[str]:
    return Counter(word for word in words(text) if word not in seen)


@dataclass(frozen=True)
class UnseenForms:
    """The words of each sentence's first reference that the parallel text lacks."""

    seen: Container[str]
    wanted: list[Counter[str]]
    in_monolingual: set[str] | None

    @classmethod
    def of_sets(
        cls, sets: dict[str, HeldOutSet], language: str, seen: Container[str], monolingual: MonolingualText | None
    ) -> dict[str, "UnseenForms"]:
        """For each set, with one pass over the monolingual text. An endless stream is not read."""
        wanted = {name: [_unseen(text, seen) for text in one.inputs(language)] for name, one in sets.items()}
        forms = {form for sentences in wanted.values() for sentence in sentences for form in sentence}
        found = forms_found(forms, monolingual.in_order()) if monolingual and not monolingual.is_endless else None
        return {name: cls(seen, sentences, found) for name, sentences in wanted.items()}

    def coverage(self, hypotheses: Sequence[str]) -> dict[str, Any]:
        """Counts are of occurrences. A form is right only in a sentence whose reference has it, and only as often."""
        written = [_unseen(text, self.seen) for text in hypotheses]
        right = sum((own & wanted).total() for own, wanted in zip(written, self.wanted, strict=True))
        everything = Counter(form for wanted in self.wanted for form in wanted.elements())
        unseen, produced = everything.total(), sum(map(Counter.total, written))
        found = self.in_monolingual
        return {
            "unseen": unseen,
            "in_monolingual": None if found is None else _share(sum(everything[form] for form in found), unseen),
            "produced": produced,
            "right": right,
            "precision": _share(right, produced),
            "recall": _share(right, unseen),
        }
