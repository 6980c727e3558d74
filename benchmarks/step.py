"""Whole training steps through SemiSupervisedTrainer, side by side with the textbook step."""

import argparse
import io
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from transformers import TrainerCallback

from benchmarks.harness import first_lines, in_fresh_process, memory_mib, print_row, restart_peak_memory
from benchmarks.textbook import Plain, step_loss
from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.decoding import latents
from hf_semisup.objective.round_trips import Route

PHASES = {
    "search": [(latents, "search")],
    "scoring": [(Route, "eval_joint")],
    "forward": [(SemiSupervisedTrainer, "compute_loss")],
    "backward": [(Accelerator, "backward")],
    "optimiser": [(AcceleratedOptimizer, "step"), (Accelerator, "clip_grad_norm_")],
}


@dataclass(frozen=True)
class Case:
    run: str
    parallel: str
    monolingual: str
    k: int
    batch: int
    steps: int
    bf16: bool

    def text(self, languages: tuple[str, str], warm_up: bool) -> list[list[str]]:
        """Sources, targets and monolingual sentences. The warm-up takes one batch, and the timed steps the next."""
        span = (self.batch, 0) if warm_up else (self.batch * self.steps, self.batch)
        paths = [*(f"{self.parallel}.{language}" for language in languages), self.monolingual]
        return [first_lines(path, *span) for path in paths]


@dataclass(frozen=True)
class Timing:
    seconds: float
    memory: float
    phases: dict[str, float] = field(default_factory=dict)


def textbook(case: Case, length_sorted: bool) -> Timing:
    pair = TranslationPair.from_pretrained(case.run).train().to("cuda" if torch.cuda.is_available() else "cpu")
    forward, reverse = (Plain(one.model, one.tokenizer) for one in pair.directions.values())
    optimiser = torch.optim.AdamW(pair.parameters(), lr=1e-5, fused=True)
    bare = restart_peak_memory()
    for warm_up in (True, False):
        sources, targets, sentences = case.text(pair.languages, warm_up)
        if length_sorted:
            pairs = sorted(zip(sources, targets, strict=True), key=lambda one: len(reverse.tokenizer.encode(one[1])))
            sources, targets = map(list, zip(*pairs, strict=True))
            sentences.sort(key=lambda text: len(reverse.tokenizer.encode(text)))
        started = time.perf_counter()
        for start in range(0, len(sentences), case.batch):
            rows = slice(start, start + case.batch)
            with torch.autocast(pair.device.type, torch.bfloat16, enabled=case.bf16):
                loss = step_loss(forward, reverse, sources[rows], targets[rows], sentences[rows], case.k)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(pair.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            loss.item()
    return Timing(time.perf_counter() - started, memory_mib() - bare)


class PhaseClock(TrainerCallback):
    """Seconds in each phase, and peak memory, within the steps."""

    def __init__(self) -> None:
        self.seconds, self.memory = Counter[str](), 0.0
        self._running = Counter[str]()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._running.clear()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds += self._running
        self.memory = memory_mib()

    def _timed(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = function(*args, **kwargs)
            self._running[phase] += time.perf_counter() - started  # type: ignore[assignment]
            return result

        return timed

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            for phase, places in PHASES.items():
                for owner, name in places:
                    stack.enter_context(patch.object(owner, name, self._timed(phase, getattr(owner, name))))
            yield


def ours(case: Case, posterior_samples: int) -> Timing:
    pair = TranslationPair.from_pretrained(case.run)
    bare = restart_peak_memory()
    for warm_up in (True, False):
        sources, targets, sentences = case.text(pair.languages, warm_up)
        clock = PhaseClock()
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            args = SemiSupervisedConfig(
                output_dir=folder,
                method="autoencoder",
                k=case.k,
                posterior_samples=posterior_samples,
                per_device_train_batch_size=case.batch,
                max_steps=len(sentences) // case.batch,
                learning_rate=1e-5,
                bf16=case.bf16,
                save_strategy="no",
                max_sentence_tokens=512,
            )
            rows = [dict(zip(pair.languages, one, strict=True)) for one in zip(sources, targets, strict=True)]
            text = TrainingText(
                *pair.languages, rows, target_monolingual=sentences, filter_text=False
            )  # as the textbook's
            trainer = SemiSupervisedTrainer(pair, args, train_dataset=text, callbacks=[clock])
            with clock.attached(), patch("hf_semisup.training_run.write_results"):
                trainer.train()
        assert trainer.results["train"]["monolingual_sentences"] == len(sentences)
        seconds = trainer.results["train"]["seconds"]
        del trainer
    return Timing(seconds, clock.memory - bare, dict(clock.seconds))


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
    parser.add_argument("--k", type=int, nargs="+", default=[10])
    parser.add_argument("--batch", type=int, nargs="+", default=[32])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--only", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    args = parser.parse_args()
    print(f"{torch.get_num_threads()} threads, {'bf16' if args.bf16 else 'fp32'}")
    print_row("k", "batch", "step", "sentences/s", "ratio", "MiB", *PHASES, "text and the rest")
    usual = Case(args.run, args.parallel, args.monolingual, 10, 32, args.steps, args.bf16)
    for k, batch in product(args.k, args.batch):
        case, timings = replace(usual, k=k, batch=batch), {}
        for name in args.only:
            timing = timings[name] = in_fresh_process(CONTENDERS[name][0], case, CONTENDERS[name][1])
            ratio = timings["textbook"].seconds / timing.seconds if "textbook" in timings else ""
            shares = [timing.phases.get(phase, 0) / timing.seconds for phase in PHASES]
            cells = [f"{share:.0%}" for share in (*shares, 1 - sum(shares))] if timing.phases else []
            print_row(k, batch, name, batch * case.steps / timing.seconds, ratio, round(timing.memory), *cells)


if __name__ == "__main__":
    main()
