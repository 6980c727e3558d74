"""The phrase-based baseline: Thot on the pairs alone, with a larger language model, and with back-translated pairs.

Thot lives in an environment of its own, whose Python imports this module too. So only the standard library is imported
at the top.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Pairs = list[tuple[str, str]]

# Those that sil-machine gives a new model.
DECODER = {"model_w": 10, "model_a": 7, "decoder_s": 10, "decoder_breadth_first": False}


def train_and_translate(work: Path, pairs: Pairs, monolingual: list[str], dev: Pairs, test: list[str]) -> list[str]:
    """Lower-case translations of `test`. `monolingual` is further target text for the language model."""
    from machine.corpora import DictionaryTextCorpus, MemoryText, TextRow
    from machine.tokenization import LatinWordDetokenizer, LatinWordTokenizer
    from machine.translation.thot import ThotSmtModel, ThotSmtModelTrainer, ThotSmtParameters

    def words(text: str) -> list[str]:
        return [word.lower() for word in LatinWordTokenizer().tokenize(text)]

    def corpus(rows: Pairs) -> Any:
        source, target = (
            DictionaryTextCorpus(MemoryText("text", [TextRow("text", i, [text]) for i, text in enumerate(side)]))
            for side in zip(*rows, strict=True)
        )
        return source.align_rows(target)

    dev_sources, dev_targets = (list(map(words, side)) for side in zip(*dev, strict=True))

    class Trainer(ThotSmtModelTrainer):
        """It tunes on dev. The stock one draws its tuning pairs from the training text, synthetic pairs included."""

        def _train_language_model(self, prefix: Path, order: int, text: Any) -> None:
            if monolingual:
                with text.get_rows() as rows:
                    targets = [row.target_text for row in rows] + [" ".join(words(line)) for line in monolingual]
                text = corpus([(line, line) for line in targets]).tokenize(self.source_tokenizer)
            super()._train_language_model(prefix, order, text)

        def _tune_language_model(self, prefix: Path, _: Any, order: int) -> None:
            super()._tune_language_model(prefix, dev_targets, order)

        def _tune_translation_model(self, phrases: Path, language_model: Path, _: Any, __: Any, progress: Any) -> None:
            super()._tune_translation_model(phrases, language_model, dev_sources, dev_targets, progress)

    parameters = ThotSmtParameters(str(work / "tm/phrases"), str(work / "lm/target"), **DECODER)
    tokenized = [(" ".join(words(source)), " ".join(words(target))) for source, target in pairs]
    with Trainer("hmm", corpus(tokenized), parameters) as trainer:
        trainer.train()
        trainer.save()
    with ThotSmtModel("hmm", trainer.parameters, target_detokenizer=LatinWordDetokenizer()) as model:
        return [result.translation for result in model.translate_batch(list(map(words, test)))]


def run_job() -> None:
    """In Thot's environment. Results go to a file, since Thot itself writes to the standard output."""
    work = Path(sys.argv[1])
    translations = train_and_translate(work, **json.loads((work / "job.json").read_text()))
    (work / "translations.json").write_text(json.dumps(translations))


def thot(python: Path, **job: Any) -> tuple[list[str], float]:
    """`train_and_translate` by another Python, and its processor seconds."""

    def seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as work:
        Path(work, "job.json").write_text(json.dumps(job))
        command = [python.absolute(), "-c", "from benchmarks.phrase_based import run_job; run_job()", work]
        before = seconds()
        result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
        if result.returncode:
            raise SystemExit(f"Thot failed:\n{result.stderr[-2_000:]}")
        return json.loads(Path(work, "translations.json").read_text()), seconds() - before


def main() -> None:
    from benchmarks.harness import print_row
    from hf_semisup import TranslationPair
    from hf_semisup.corpus.lines import read_lines
    from hf_semisup.corpus.parallel import read_pairs
    from hf_semisup.evaluation.significance import bootstrap_scores

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the Python of an environment with sil-machine[thot]")
    parser.add_argument("data", type=Path, help="a folder with train.*, dev.*, test.* and the target's mono.*")
    parser.add_argument("languages", nargs=2, help="source and target, both written with spaces between words")
    parser.add_argument("ours", type=Path, nargs="?", help="a run's folder, to back-translate with, or synthetic pairs")
    args = parser.parse_args()
    source, target = languages = tuple(args.languages)
    train, dev, test = (list(read_pairs(args.data / split, languages)) for split in ("train", "dev", "test"))
    inputs, references = [text for text, _ in test], [[text] for _, text in test]
    monolingual = [line for line in read_lines(args.data / f"mono.{target}") if line]

    baseline = "Thot"
    jobs = {baseline: (train, []), "Thot, monolingual text in its language model": (train, monolingual)}
    systems: dict[str, list[str]] = {}
    if args.ours and args.ours.is_dir():
        pair = TranslationPair.from_pretrained(args.ours)
        if set(pair.languages) != set(languages):
            parser.error(f"{args.ours} translates {' and '.join(pair.languages)}, not {source} and {target}")
        is_reversed = pair.languages != languages
        synthetic = list(zip(pair.translate(monolingual, reverse=not is_reversed), monolingual, strict=True))
        jobs["Thot, with back-translated pairs"] = train + synthetic, []
        systems["Ours"] = pair.translate(inputs, reverse=is_reversed)
    elif args.ours:
        jobs["Thot, with synthetic pairs"] = train + list(read_pairs(args.ours, languages)), []

    def report(name: str, *costs: Any) -> None:
        compared = {one: systems[one] for one in (baseline, name)}
        scores = bootstrap_scores(compared, [baseline], references, target, lowercase=True)
        bleu = scores[name]["bleu"]
        print_row(name, *costs, bleu, bleu.against(baseline, scores[baseline]["bleu"]), scores[name]["chrf"])

    print_row("system", "pairs", "core-minutes", "lower-cased test BLEU", "against Thot", "chrF")
    for name, (pairs, more_text) in jobs.items():
        systems[name], seconds = thot(args.python, pairs=pairs, monolingual=more_text, dev=dev, test=inputs)
        report(name, f"{len(pairs):,}", seconds / 60)
    if "Ours" in systems:
        report("Ours", "", "")


if __name__ == "__main__":
    main()
