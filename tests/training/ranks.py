"""Runs the trainings of a JSON job under a launcher."""

import gc
import json
import sys
import time
from pathlib import Path

import torch
from transformers import TrainerCallback

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from tests.tiny import AtStep, config


class LateMainProcess(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        time.sleep(0.3 if state.is_world_process_zero else 0)


gc.freeze()  # see conftest.py
job = json.loads(Path(sys.argv[1]).read_text())
for folder, options in job["runs"].items():
    args, pair = config(folder, **options), TranslationPair.from_pretrained(job["model"])
    assert args.world_size == 2
    if options.get("activation_checkpointing"):
        pair.forward_model.get_encoder().layerdrop = job.get("layer_drop", 0.0)
    callbacks = [AtStep(2, lambda: torch.empty(1 << 55))] if args.process_index == job.get("greedy_rank") else []
    trainer = SemiSupervisedTrainer(pair, args, callbacks=[*callbacks, LateMainProcess()], **job["data"])
    trainer.train()
    if args.shard_optimizer:
        held = sum(one.numel() for one in trainer.optimizer.optimizer.optim.state)
        assert 0.3 < held / pair.num_parameters(only_trainable=True) < 0.7
