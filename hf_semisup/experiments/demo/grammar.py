"""From a toy grammar to a folder of text."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hf_semisup.corpus.parallel import Pair
from hf_semisup.files import write_text


def entries(text: str) -> list[list[str]]:
    return [entry.strip().split("/") for entry in text.split(",")]


@dataclass(frozen=True)
class Grammar:
    """Two languages, and a function that draws a sentence pair."""

    languages: tuple[str, str]
    sentence: Callable[[random.Random], Pair]

    def write_corpus(self, folder: Path, sizes: dict[str, int] | None = None, seed: int = 0) -> None:
        """train, dev, test and mono files. No sentence, and no translation of one, is in two of them."""
        sizes = sizes or {"train": 150, "dev": 100, "test": 200} | {f"mono.{code}": 5_000 for code in self.languages}
        generator = random.Random(seed)
        pairs: dict[Pair, None] = {}
        while len(pairs) < sum(sizes.values()):
            pairs[self.sentence(generator)] = None
        remaining = iter(pairs)
        folder.mkdir(parents=True, exist_ok=True)
        for name, count in sizes.items():
            sides = zip(*(next(remaining) for _ in range(count)), strict=True)
            for language, lines in zip(self.languages, sides, strict=True):
                if "." not in name or name.endswith(language):
                    write_text(folder / f"{name.partition('.')[0]}.{language}", "\n".join(lines) + "\n")
