"""What a step asks of an accelerator, counted on a simulated one."""

import json
import os
import sys
from collections import Counter

import pytest

from tests.tiny import ROOT, run

GENERATE = "hf_semisup.fast.backend._search"  # stock `generate` uploads and checks the special tokens
DOWNLOAD = "hf_semisup.fast.transfer.download"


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
        assert waits.pop(GENERATE, 0) <= 3 * batches and uploads.pop(GENERATE, 0) <= 4 * batches
        rounds = waits.pop(DOWNLOAD)
        assert rounds <= steps // 8 + batches
        assert waits.total() <= 2, waits  # for the posterior's draws, and for the check that the gradient is finite
        # A pass uploads its tokens and the weights of its examples. A search also uploads which sentences it keeps.
        assert uploads.total() <= 2 * passes + 1 + rounds, uploads
