"""Train and score Eole as a peer baseline."""

import re
import subprocess
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import sacrebleu
import yaml
from tokenizers import Tokenizer

from hf_semisup.hardware import has_native_bf16

BF16 = has_native_bf16(use_cpu=True)
MODEL: dict[str, Any] = {
    "architecture": "transformer",
    "hidden_size": 192,
    "heads": 3,
    "transformer_ff": 512,
    "encoder": {"layers": 3},
    "decoder": {"layers": 2},
    "share_embeddings": True,
    "share_decoder_embeddings": True,
    "embeddings": {"word_vec_size": 192, "position_encoding_type": "SinusoidalInterleaved"},
}
TRAINING: dict[str, Any] = {
    "optim": "adamw",
    "learning_rate": 3e-3,
    "adam_beta2": 0.98,
    "weight_decay": 0.1,
    "decay_method": "cosine",
    "max_grad_norm": 1.0,
    "param_init_method": "xavier_uniform",
    "dropout": [0.1],
    "attention_dropout": [0.0],
    "label_smoothing": 0.1,
    "batch_type": "tokens",
    "batch_size": 1280,
    "batch_size_multiple": 8,
    "normalization": "tokens",
    "bucket_size": 20000,
    "use_amp": BF16,
    "log_attention_entropy": False,
    "num_workers": 0,
}
DECODING: dict[str, Any] = {"beam_size": 4, "batch_size": 64, "batch_type": "sents", "max_length": 100}
CPU: dict[str, Any] = {"gpu_ranks": [], "self_attn_backend": "pytorch", "compute_dtype": "bf16" if BF16 else "fp32"}
WARMUP_FRACTION = 0.15


@dataclass(frozen=True)
class EoleRun:
    """What one training run cost and how well its final model translates."""

    seconds: float  # Wall time of the training loop, without start-up, saving or decoding.
    target_tokens: int  # Target tokens trained on: EOS included, padding excluded.
    dev_bleu: float


def train_eole(
    eole: Path, data: Path, source_lang: str, target_lang: str, tokenizer_json: Path, steps: int, work: Path
) -> EoleRun:
    """Train on `data/train.<lang>` for `steps` updates, then score `data/dev.<lang>` with beam 4.

    `eole` is the Eole executable, which takes its thread count from the environment. Configurations, logs, the
    model and its translations are left in `work`.
    """
    if steps < 2:
        raise ValueError(f"steps must be at least 2, one of them warm-up, not {steps}")
    work = work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_file(str(tokenizer_json))

    # Eole reads token ids as its words and adds special tokens of its own in place of the tokenizer's.
    for name in (f"train.{source_lang}", f"train.{target_lang}", f"dev.{source_lang}"):
        encodings = tokenizer.encode_batch(_read_lines(data / name), add_special_tokens=False)
        (work / f"{name}.ids").write_text("".join(" ".join(map(str, e.ids)) + "\n" for e in encodings))
    specials = {i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    (work / "vocab").write_text("".join(f"{i}\n" for i in range(tokenizer.get_vocab_size()) if i not in specials))

    corpus = {"path_src": str(work / f"train.{source_lang}.ids"), "path_tgt": str(work / f"train.{target_lang}.ids")}
    schedule = {"train_steps": steps, "warmup_steps": max(1, round(WARMUP_FRACTION * steps))}
    model = {"model_path": str(work / "model")}
    train = {
        "data": {"train": corpus},
        "src_vocab": str(work / "vocab"),
        "src_vocab_size": tokenizer.get_vocab_size(),
        "share_vocab": True,
        "seed": 1,
        "report_every": 1,  # Longer intervals log only a rounded mean of the token counts.
        "model": MODEL,
        "training": TRAINING | CPU | schedule | model | {"save_checkpoint_steps": 0},
    }
    log = _run(eole, "train", train, work)
    reports = re.findall(r"^\[(\S+ \S+) INFO\] Step .* bsz: *\d+/ *(\d+)/", log, re.MULTILINE)
    start = re.search(r"^\[(\S+ \S+) INFO\] Start training loop", log, re.MULTILINE)
    if start is None or len(reports) != steps:
        raise RuntimeError(f"expected a start line and {steps} step reports in {work / 'train.log'}")
    elapsed = datetime.fromisoformat(reports[-1][0]) - datetime.fromisoformat(start[1])

    output = work / "hypotheses.ids"
    files = {"src": str(work / f"dev.{source_lang}.ids"), "output": str(output)}
    _run(eole, "predict", DECODING | CPU | model | files, work)
    hypotheses = tokenizer.decode_batch([[int(t) for t in line.split() if t.isdigit()] for line in _read_lines(output)])
    references = _read_lines(data / f"dev.{target_lang}")
    if len(hypotheses) != len(references):
        raise RuntimeError(f"Eole wrote {len(hypotheses)} translations for {len(references)} references")
    bleu = sacrebleu.corpus_bleu(hypotheses, [references], tokenize="zh" if target_lang == "zh" else "13a")
    return EoleRun(elapsed.total_seconds(), sum(int(tokens) for _, tokens in reports), bleu.score)


def _read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def _run(eole: Path, command: str, config: dict[str, Any], work: Path) -> str:
    """Run one Eole command and return its log."""
    config_path, log_path = work / f"{command}.yaml", work / f"{command}.log"
    config_path.write_text(yaml.safe_dump(config), encoding="utf-8")
    with log_path.open("wb") as file:
        result = subprocess.run([eole, command, "-config", config_path], stdout=file, stderr=file, check=False)
    log = log_path.read_text(encoding="utf-8", errors="replace")
    if result.returncode:
        raise RuntimeError(f"eole {command} failed; {log_path} ends with:\n{log[-2000:]}")
    return log
