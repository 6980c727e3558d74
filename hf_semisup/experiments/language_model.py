"""Training a small language model on monolingual text."""

import math
from itertools import islice
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, get_linear_schedule_with_warmup

from hf_semisup.corpus.batching import BatchSize, EndlessBatches, Position
from hf_semisup.corpus.cleaning import LineCounts
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.fast.kernels import quick_dropout
from hf_semisup.files import staged_folder
from hf_semisup.hardware import best_device
from hf_semisup.models.language_model import LanguageModel
from hf_semisup.models.new.muon import Muon
from hf_semisup.models.new.spec import MAX_POSITIONS
from hf_semisup.models.new.tokenizer import train_tokenizer
from hf_semisup.terminal import progress_bar

_BATCH = BatchSize(1_024, in_tokens=True)
_TOKENIZER_LINES = 100_000
_VOCABULARY = 3_000
_WIDTH, _LAYERS = 128, 2
_RATE = 1e-2
_STEPS_PER_ROOT = 5  # of the number of sentences


def _untrained(sample: list[str]) -> LanguageModel:
    tokenizer = train_tokenizer(sample, _VOCABULARY, MAX_POSITIONS)
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=MAX_POSITIONS,
        n_embd=_WIDTH,
        n_layer=_LAYERS,
        n_head=_WIDTH // 64,
        activation_function="relu",
        attn_pdrop=0.0,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return LanguageModel(GPT2LMHeadModel(config), tokenizer)


def train_language_model(text: MonolingualText, folder: Path, steps: int | None = None, seed: int = 42) -> LineCounts:
    """Write a plain GPT-2 folder with a tokenizer of its own."""
    counts, device = text.count(), best_device()
    counts.require_kept(text.name)
    steps = steps or math.ceil(_STEPS_PER_ROOT * math.sqrt(counts.kept))
    torch.manual_seed(seed)
    new = _untrained(list(islice(text.shuffled(f"{seed}"), _TOKENIZER_LINES)))
    model = new.model.to(device).train()

    def lengths(lines: list[str]) -> list[int]:
        return list(map(len, new.encode(lines)))

    batches = EndlessBatches(text.shuffled, lengths, MAX_POSITIONS, _BATCH, f"{seed}", text.name, Position())
    optimiser = Muon(model, torch.float32, 0.1, lr=_RATE, betas=(0.9, 0.99), eps=1e-8)
    schedule = get_linear_schedule_with_warmup(optimiser, steps // 20, steps)
    for _ in progress_bar(range(steps), "Language model"):
        rows = new.encode(next(batches))
        with quick_dropout(model, device):
            loss = -new.token_log_probs(rows).sum() / sum(len(row) - 1 for row in rows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    with staged_folder(folder) as staged:
        model.save_pretrained(staged)
        new.tokenizer.save_pretrained(staged)
    return counts
