"""What a step asks of an accelerator, counted on a simulated one."""

import json
import os
import sys
from collections import Counter

import pytest

from tests.tiny import ROOT, run


def test_steps_mix_no_devices_and_seldom_wait_or_upload(trained, corpus):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "USE_HUB_KERNELS": "0"}
    command = sys.executable, "-m", "tests.fast.simulated_steps", trained, corpus
    report = json.loads(run(*command, cwd=ROOT, env=environment))
    assert not [event for part in report.values() for event in part["events"] if event[0] == "mixed"]

    searches = report.pop("searches")
    assert searches["found"] == [[tokens, pytest.approx(score, abs=1e-3)] for tokens, score in searches["expected"]]

    for step in report.values():
        passes, batches, steps = (step["calls"][name] for name in ("log_probs", "_search", "step"))
        waits, uploads = (
            Counter({place: count for kind, place, count in step["events"] if kind == wanted})
            for wanted in ("wait", "upload")
        )
        assert waits.pop("fast.backend._search") <= 7 * batches  # stock `generate` uploads and checks special tokens
        rounds = waits.pop("fast.transfer.download")
        assert rounds <= steps // 8 + batches
        assert waits.pop("objective.step_loss._drawn_weights", 0) <= 1
        assert waits == {"callbacks.guards.on_pre_optimizer_step": 1}  # none after the optimiser's kernels
        assert uploads.pop("fast.backend.log_probs") == passes and uploads.pop("fast.backend.loop") == batches
        assert uploads.pop("fast.batch.keep", 0) < rounds
        assert uploads.pop("objective.round_trips.as_grid") <= passes
        assert uploads.total() <= batches + 2, uploads  # banned tokens, and the posterior's scores and lengths
