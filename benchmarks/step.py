"""Whole training steps through SemiSupervisedTrainer, side by side with the textbook step."""

import argparse
import io
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from transformers import TrainerCallback

from benchmarks.harness import clock, first_lines, hardware, in_fresh_process, peak_mib, print_row, restart_peak_memory
from benchmarks.textbook import Plain, step_loss
from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.decoding import latents
from hf_semisup.fast.attention import without_cudnn_attention
from hf_semisup.hardware import best_device
from hf_semisup.objective.round_trips import Route

PHASES = {
    "search": [(latents, "search")],
    "scoring": [(Route, "eval_log_probs")],
    "forward": [(SemiSupervisedTrainer, "compute_loss")],
    "backward": [(Accelerator, "backward")],
    "optimiser": [(AcceleratedOptimizer, "step"), (Accelerator, "clip_grad_norm_")],
}


@dataclass(frozen=True)
class Case:
    run: str
    parallel: str
    monolingual: str
    k: int = 10
    batch: int = 32
    steps: int = 4
    bf16: bool = False
    repeats: int = 3

    def texts(self, languages: tuple[str, str]) -> Iterator[list[list[str]]]:
        """Sources, targets and monolingual sentences: one batch to warm up, and then new text for each repeat."""
        paths = [*(f"{self.parallel}.{language}" for language in languages), self.monolingual]
        size = self.batch * self.steps
        for span in [(self.batch, 0), *((size, self.batch + size * repeat) for repeat in range(self.repeats))]:
            yield [first_lines(path, *span) for path in paths]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]  # of each repeat
    memory: float
    phases: dict[str, float] = field(default_factory=dict)  # seconds in all the repeats

    def ratio_to(self, other: "Timing") -> float:
        return median(theirs / own for own, theirs in zip(self.seconds, other.seconds, strict=True))

    def shares(self) -> dict[str, str]:
        shares = {phase: self.phases.get(phase, 0) / sum(self.seconds) for phase in PHASES}
        shares["text and the rest"] = 1 - sum(shares.values())
        return {phase: f"{share:.0%}" for phase, share in shares.items()} if self.phases else {}


@without_cudnn_attention()  # or the textbook would spend its time on cuDNN's plans
def textbook(case: Case, length_sorted: bool) -> Timing:
    pair = TranslationPair.from_pretrained(case.run).train().to(best_device())
    forward, reverse = (Plain(one.model, one.tokenizer, one.prefix) for one in pair.directions.values())
    optimiser = torch.optim.AdamW(pair.parameters(), lr=1e-5, fused=True)
    bare, seconds = restart_peak_memory(pair.device), []
    for sources, targets, sentences in case.texts(pair.languages):
        if length_sorted:
            pairs = sorted(zip(sources, targets, strict=True), key=lambda one: len(reverse.tokenizer.encode(one[1])))
            sources, targets = map(list, zip(*pairs, strict=True))
            sentences.sort(key=lambda text: len(reverse.tokenizer.encode(text)))
        started = clock()
        for start in range(0, len(sentences), case.batch):
            rows = slice(start, start + case.batch)
            with torch.autocast(pair.device.type, torch.bfloat16, enabled=case.bf16):
                loss = step_loss(forward, reverse, sources[rows], targets[rows], sentences[rows], case.k)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(pair.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        seconds.append(clock() - started)
    return Timing(seconds[1:], peak_mib(pair.device) - bare)


class PhaseClock(TrainerCallback):
    """Seconds in each phase, and peak memory, within the steps. It waits for an accelerator around each phase."""

    def __init__(self) -> None:
        self.seconds, self.memory = Counter[str](), 0.0
        self._running = Counter[str]()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._running.clear()

    def on_step_end(self, args: SemiSupervisedConfig, *_: Any, **__: Any) -> None:
        self.seconds += self._running
        self.memory = peak_mib(args.device)

    def _timed(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            started = clock()
            result = function(*args, **kwargs)
            self._running[phase] += clock() - started  # type: ignore[assignment]
            return result

        return timed

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for phase, places in PHASES.items():
                for owner, name in places:
                    stack.enter_context(patch.object(owner, name, self._timed(phase, getattr(owner, name))))
            yield


def _train(case: Case, pair: TranslationPair, texts: list[list[str]], samples: int) -> tuple[float, PhaseClock]:
    (sources, targets, sentences), phases = texts, PhaseClock()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        args = SemiSupervisedConfig(
            output_dir=folder,
            method="autoencoder",
            k=case.k,
            posterior_samples=samples,
            per_device_train_batch_size=case.batch,
            monolingual_batch_size=case.batch,
            max_steps=len(sentences) // case.batch,
            supervised_steps=0,
            optim="adamw_torch_fused",
            learning_rate=1e-5,
            bf16=case.bf16,
            save_strategy="no",
            max_sentence_tokens=512,
            extend_vocabulary="none",
        )
        rows = [dict(zip(pair.languages, one, strict=True)) for one in zip(sources, targets, strict=True)]
        text = TrainingText(*pair.languages, rows, target_monolingual=sentences, filter_text=False)  # as the textbook's
        trainer = SemiSupervisedTrainer(pair, args, train_dataset=text, callbacks=[phases])
        with phases.attached(), patch("hf_semisup.training_run.write_results"), patch.object(pair, "save_pretrained"):
            trainer.train()
    assert trainer.results["train"]["monolingual_sentences"] == len(sentences)
    return trainer.results["train"]["seconds"], phases


def ours(case: Case, posterior_samples: int) -> Timing:
    pair = TranslationPair.from_pretrained(case.run).to(best_device())
    bare = restart_peak_memory(pair.device)
    _, *runs = (_train(case, pair, texts, posterior_samples) for texts in case.texts(pair.languages))
    phases = sum((one.seconds for _, one in runs), Counter[str]())
    return Timing([seconds for seconds, _ in runs], runs[-1][1].memory - bare, dict(phases))


CONTENDERS = {
    "textbook": (textbook, False),
    "textbook-sorted": (textbook, True),
    "exact": (ours, 0),
    "sampled": (ours, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a folder with trained forward and reverse models")
    parser.add_argument("parallel", help="prefix of two aligned files")
    parser.add_argument("monolingual", help="target-language text")
    parser.add_argument("--k", type=int, nargs="+", default=[Case.k])
    parser.add_argument("--batch", type=int, nargs="+", default=[Case.batch])
    parser.add_argument("--steps", type=int, default=Case.steps)
    parser.add_argument("--repeats", type=int, default=Case.repeats, help="the median is given")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    args = parser.parse_args()
    print(f"{hardware()}. Steps in {'bf16' if args.bf16 else 'float32'}.")
    print_row("k", "batch", "step", "sentences/s", "ratio", "MiB", *PHASES, "text and the rest")
    usual = Case(args.run, args.parallel, args.monolingual, steps=args.steps, bf16=args.bf16, repeats=args.repeats)
    for k, batch in product(args.k, args.batch):
        case, timings = replace(usual, k=k, batch=batch), {}
        for name in args.only:
            timing = timings[name] = in_fresh_process(CONTENDERS[name][0], case, CONTENDERS[name][1])
            ratio = timing.ratio_to(timings["textbook"]) if "textbook" in timings else ""
            speed = batch * case.steps / median(timing.seconds)
            print_row(k, batch, name, speed, ratio, round(timing.memory), *timing.shares().values())


if __name__ == "__main__":
    main()
