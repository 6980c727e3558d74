"""Supervised training from nothing against Eole, in the same processor time on one thread.

We train one model for both directions with default options. Eole's configurations are compared on the first direction's
dev set, in short runs. The best then trains a model for each direction, with half of our time for each.
"""

import argparse
import json
import operator
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
import sentencepiece
import yaml
from transformers import TrainerCallback
from transformers.utils.logging import disable_progress_bar

from benchmarks.harness import in_fresh_process, print_row
from hf_semisup import SemiSupervisedConfig, TranslationPair
from hf_semisup.corpus.lines import read_lines
from hf_semisup.evaluation.scores import score
from hf_semisup.experiments.run import trainer_for
from hf_semisup.hardware import has_native_bf16
from hf_semisup.options import RunOptions
from hf_semisup.pair import ROLES

Result = TypeVar("Result")

BF16 = has_native_bf16(use_cpu=True)
CPU = {"gpu_ranks": [], "self_attn_backend": "pytorch"}
TRAINING = {
    "optim": "adamw",
    "adam_beta2": 0.98,
    "weight_decay": 0.1,
    "decay_method": "cosine",
    "max_grad_norm": 1.0,
    "param_init_method": "normal",
    "attention_dropout": [0.0],
    "label_smoothing": 0.1,
    "batch_type": "tokens",
    "batch_size": 1024,
    "normalization": "tokens",
    "bucket_size": 10_000,
    "compute_dtype": "bf16" if BF16 else "fp32",
    "use_amp": BF16,
    "log_attention_entropy": False,
    "num_workers": 0,
    "save_checkpoint_steps": 0,
}
DECODING = {"beam_size": 4, "batch_size": 64, "batch_type": "sents", "compute_dtype": "fp32", "ban_unk_token": True}
WARMUP_SHARE = 0.1
REPORT_STEPS = 10
TIMING_STEPS = 50


@dataclass(frozen=True)
class Configuration:
    """What differs between Eole's configurations."""

    subwords: int
    width: int
    feed_forward: int
    encoder_layers: int
    decoder_layers: int
    dropout: float
    learning_rate: float
    is_rotary: bool = False  # rotary positions, with a gated feed-forward layer

    def options(self, steps: int, folder: Path) -> dict[str, Any]:
        embeddings = {"position_encoding_type": "Rotary", "normalize": True} if self.is_rotary else {}
        # Eole 0.6.4 cannot load a model whose rope_config holds only defaults.
        layers = {"mlp_activation_fn": "gated-silu", "rope_config": {"rotary_theta": 1_000}} if self.is_rotary else {}
        model = {
            "architecture": "transformer",
            "hidden_size": self.width,
            "heads": 4,
            "transformer_ff": self.feed_forward,
            "encoder": {"layers": self.encoder_layers},
            "decoder": {"layers": self.decoder_layers},
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": self.width} | embeddings,
        }
        training = {
            "train_steps": steps,
            "warmup_steps": max(1, round(WARMUP_SHARE * steps)),
            "learning_rate": self.learning_rate,
            "dropout": [self.dropout],
            "param_init": 0.7 * self.width**-0.5,
            "model_path": str(folder / "model"),
        }
        return {"model": model | layers, "training": TRAINING | CPU | training}


CONFIGURATIONS = {
    "plain": Configuration(4_000, 192, 512, 3, 2, dropout=0.2, learning_rate=3e-3),
    "narrow": Configuration(3_000, 128, 384, 3, 3, dropout=0.15, learning_rate=5e-3),
    "rotary": Configuration(4_000, 192, 384, 3, 2, dropout=0.2, learning_rate=2e-3, is_rotary=True),
}


@dataclass(frozen=True)
class Corpus:
    """One direction of a folder with train.*, dev.* and test.*."""

    folder: Path
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"

    def sources(self, split: str) -> Path:
        return self.folder / f"{split}.{self.source}"

    def targets(self, split: str) -> Path:
        return self.folder / f"{split}.{self.target}"

    def bleu(self, split: str, translations: list[str]) -> float:
        return score(translations, [[line] for line in read_lines(self.targets(split))], self.target)["bleu"]


@dataclass(frozen=True)
class Cost:
    """The processor time of an Eole run."""

    steps: int
    seconds: float
    seconds_per_step: float

    def steps_within(self, seconds: float) -> int:
        return max(self.steps + round((seconds - self.seconds) / self.seconds_per_step), 2 * REPORT_STEPS)


def stored(path: Path, compute: Callable[[], Result]) -> Result:
    """So that a repeated command keeps the runs that it has finished."""
    if not path.exists():
        path.write_text(json.dumps(compute(), indent=1))
    return json.loads(path.read_text())


def processor_seconds(process: subprocess.Popen[str]) -> float:
    """It works until the process has been waited for."""
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


@dataclass(frozen=True)
class EoleRun:
    """One model. Its configurations, logs, weights and translations stay in `folder`."""

    eole: Path
    corpus: Corpus
    configuration: Configuration
    folder: Path

    def train(self, steps: int) -> Cost:
        self.folder.mkdir(parents=True, exist_ok=True)
        return Cost(**stored(self.folder / "cost.json", lambda: asdict(self._train(steps))))

    def bleu(self, split: str) -> float:
        output = self.folder / f"{split}.{self.corpus.target}"

        def translate() -> float:
            files = {"model_path": self.folder / "model", "src": self.corpus.sources(split), "output": output}
            self._run("predict", DECODING | CPU | {name: str(path) for name, path in files.items()})
            return self.corpus.bleu(split, list(read_lines(output)))

        return stored(self.folder / f"{split}-bleu.json", translate)

    def _train(self, steps: int) -> Cost:
        files = [str(self.corpus.sources("train")), str(self.corpus.targets("train"))]
        subwords, vocabulary = self.folder / "subwords.model", self.folder / "vocabulary"
        sentencepiece.SentencePieceTrainer.train(
            input=files,
            model_prefix=subwords.with_suffix(""),
            model_type="bpe",
            vocab_size=self.configuration.subwords,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # the references are not normalised
            minloglevel=2,
        )
        pieces = [line.split("\t")[0] for line in read_lines(subwords.with_suffix(".vocab"))]
        vocabulary.write_text("\n".join(pieces[3:]) + "\n", encoding="utf-8")  # Eole adds its own special tokens
        options = {
            "data": {"train": {"path_src": files[0], "path_tgt": files[1]}},
            "transforms": ["sentencepiece"],
            "transforms_configs": {
                "sentencepiece": {f"{side}_subword_model": str(subwords) for side in ("src", "tgt")}
            },
            "src_vocab": str(vocabulary),
            "share_vocab": True,
            "seed": 1,
            "report_every": REPORT_STEPS,
        }
        seconds, reports = self._run("train", options | self.configuration.options(steps, self.folder))
        return Cost(steps, seconds, (reports[-1] - reports[0]) / (len(reports) - 1) / REPORT_STEPS)

    def _run(self, command: str, options: dict[str, Any]) -> tuple[float, list[float]]:
        """The processor seconds of a whole command, and those at each of its reports of a step."""
        config, log = self.folder / f"{command}.yaml", self.folder / f"{command}.log"
        config.write_text(yaml.safe_dump(options), encoding="utf-8")
        arguments, reports = [str(self.eole), command, "-config", str(config)], []
        with (
            log.open("w", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process,
        ):
            for line in process.stdout or ():
                file.write(line)
                if re.search(r"INFO\] Step +\d+/", line):
                    reports.append(processor_seconds(process))
            seconds = processor_seconds(process)
        if process.returncode:
            raise SystemExit(f"eole {command} failed. Its log is {log}.")
        return seconds, reports


class DevCurve(TrainerCallback):
    """Dev BLEU against the process's processor time, less that of evaluations and checkpoints."""

    def __init__(self) -> None:
        self.points: list[dict[str, Any]] = []
        self._seconds = self._excluded = self._paused_at = 0.0

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._paused_at = time.process_time()
        self._seconds = self._paused_at - self._excluded

    def on_save(self, *_: Any, **__: Any) -> None:
        now = time.process_time()
        self._excluded += now - self._paused_at
        self._paused_at = now

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        self.on_save()
        bleu = [metrics[f"eval_{role}_bleu"] for role in ROLES]
        self.points.append({"step": state.global_step, "seconds": self._seconds, "dev": bleu})


def train_ours(corpus: Corpus, folder: Path, options: dict[str, Any]) -> list[dict[str, Any]]:
    args = SemiSupervisedConfig(output_dir=str(folder), method="supervised", eval_steps=0.1, **options)
    trainer = trainer_for(RunOptions(corpus.source, corpus.target, data=str(corpus.folder)), args)
    trainer.add_callback(curve := DevCurve())
    trainer.train()
    return curve.points


def report_ours(name: str, point: dict[str, Any], folder: Path, directions: list[Corpus]) -> None:
    pair = TranslationPair.from_pretrained(folder / f"checkpoint-{point['step']}")
    test = [
        one.bleu("test", pair.translate(read_lines(one.sources("test")), reverse=one is not directions[0]))
        for one in directions
    ]
    print_row(name, point["step"], point["seconds"] / 60, *point["dev"], *test)


def screen(eole: Path, corpus: Corpus, seconds: float, work: Path) -> tuple[str, Cost]:
    """The configuration with the best dev BLEU after so much time, and what its run cost."""
    print_row("Eole's configuration", "steps", "core-minutes", f"dev {corpus}")
    costs, bleu = {}, {}
    for name, configuration in CONFIGURATIONS.items():
        timing = EoleRun(eole, corpus, configuration, work / f"{name}-timing").train(TIMING_STEPS)
        run = EoleRun(eole, corpus, configuration, work / f"{name}-short")
        costs[name], bleu[name] = run.train(timing.steps_within(seconds)), run.bleu("dev")
        print_row(name, costs[name].steps, costs[name].seconds / 60, bleu[name])
    best = max(bleu, key=bleu.__getitem__)
    return best, costs[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("eole", type=Path, help="the eole command, from an environment of its own")
    parser.add_argument("data", type=Path, help="a folder with train.*, dev.* and test.*, and perhaps mono.*")
    parser.add_argument("languages", nargs=2)
    parser.add_argument("work", type=Path, help="a folder for the runs; those that it holds are not repeated")
    parser.add_argument("--screening_minutes", type=float, default=2, help="for each of Eole's configurations")
    parser.add_argument("--max_steps", type=int, default=-1, help="of our run, in place of its default length")
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    disable_progress_bar()
    args.work.mkdir(parents=True, exist_ok=True)
    directions = [Corpus(args.data, *args.languages), Corpus(args.data, *args.languages[::-1])]

    ours = args.work / "ours"
    train = partial(in_fresh_process, train_ours, directions[0], ours, {"max_steps": args.max_steps})
    curve = stored(args.work / "ours.json", train)
    name, cost = screen(args.eole, directions[0], 60 * args.screening_minutes, args.work)
    steps = cost.steps_within(curve[-1]["seconds"] / len(directions))
    runs = [EoleRun(args.eole, one, CONFIGURATIONS[name], args.work / f"{name}-{one}") for one in directions]
    seconds = sum(run.train(steps).seconds for run in runs)
    dev, test = ([run.bleu(split) for run in runs] for split in ("dev", "test"))

    print_row("run", "steps", "core-minutes", *(f"{split} {one}" for split in ("dev", "test") for one in directions))
    print_row(f"Eole, {name}", f"{len(runs)} x {steps}", seconds / 60, *dev, *test)
    report_ours("Ours, best on dev", max(curve, key=lambda point: sum(point["dev"])), ours, directions)
    if ahead := next((point for point in curve if all(map(operator.ge, point["dev"], dev))), None):
        report_ours("Ours, first to reach Eole on dev", ahead, ours, directions)
    for point in curve:
        print_row("Ours, on the way", point["step"], point["seconds"] / 60, *point["dev"], "", "")


if __name__ == "__main__":
    main()
