"""Runs the trainings of a JSON job under a launcher."""

import json
import sys
from pathlib import Path

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from tests.tiny import config

job = json.loads(Path(sys.argv[1]).read_text())
for folder, options in job["runs"].items():
    args = config(folder, **options)
    assert args.world_size == 2
    SemiSupervisedTrainer(TranslationPair.from_pretrained(job["model"]), args, **job["data"]).train()
