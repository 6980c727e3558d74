"""Training steps and searches on the simulated device and on the CPU. Prints what they cost and gave, as JSON."""

import json
import os
import sys
from collections import Counter
from contextlib import redirect_stdout, suppress
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.decoding.backends import has_fast_path
from hf_semisup.decoding.search import search
from hf_semisup.fast import backend
from hf_semisup.fast.decoder import Decoder
from tests.fast.simulated_device import DEVICE, Simulation, events
from tests.tiny import SENTENCES, AtStep, Crash, config, crash, lines, random_direction, read_rows, stock_log_probs

calls = Counter()


def counted(owner, name):
    function = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **named: calls.update([name]) or function(*given, **named))


def costs():
    found = {"calls": dict(calls), "events": [[*key, count] for key, count in events.items()]}
    calls.clear()
    events.clear()
    return found


class CountedFromItsText(SemiSupervisedTrainer):
    def get_batch_samples(self, *given):
        costs()
        return super().get_batch_samples(*given)


def step(trained, corpus, **options):
    pair = TranslationPair.from_pretrained(trained).to(DEVICE)
    assert all(map(has_fast_path, pair.directions.values()))
    text = {"train_dataset": read_rows(corpus, "train")[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}
    with TemporaryDirectory() as folder, suppress(Crash):  # its weights cannot be saved
        args = config(folder, max_steps=2, supervised_steps=0, **options)
        CountedFromItsText(pair, args, callbacks=[AtStep(1, crash)], **text).train()
    return costs()


def searches(family, device):
    direction = random_direction(family)
    direction.model.to(device)
    assert has_fast_path(direction)
    sources, found = direction.encode_sources(SENTENCES), []
    for width in (1, 3):
        settings = direction.generation_settings(num_beams=width, num_return_sequences=width, no_repeat_ngram_size=3)
        rows = search(direction, sources, [3, 18, 8, 9, 1], settings)
        found += [astuple(one) for row in rows for one in row]
    stock_log_probs(direction, list(zip(sources, sources, strict=True))).sum().backward()
    return found


def main(trained, corpus):
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(DEVICE)
    expected = searches("t5", torch.device("cpu"))
    with Simulation(), counted(backend, "log_probs"), counted(backend, "_search"), counted(Decoder, "step"):
        report = {"searches": {"found": searches("t5", DEVICE), "expected": expected} | costs()}
        report["exact"] = step(trained, corpus, method="autoencoder", k=3, optim="adamw_torch")
        report["sampled"] = step(trained, corpus, k=2, posterior_samples=1, optim="muon", sampled_softmax=8)
    return report


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = main(*map(Path, sys.argv[1:]))
    print(json.dumps(result))
