"""Supervised training from nothing, side by side with Eole: the same model size, tokenizer, data and precision.

Eole trains one direction for --steps steps. We then get the same time for both directions, so half of it for each.
"""

import argparse
import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.eole_peer import train_eole
from benchmarks.harness import print_row
from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer
from hf_semisup.experiments.run import trainer_for
from hf_semisup.options import RunOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("eole", type=Path, help="the eole command, from an environment of its own")
    parser.add_argument("data", type=Path, help="a folder with train.* and dev.*")
    parser.add_argument("languages", nargs=2)
    parser.add_argument("--steps", type=int, default=500)
    args = parser.parse_args()
    files = RunOptions(*args.languages, train=str(args.data / "train"), dev=[str(args.data / "dev")])
    with tempfile.TemporaryDirectory() as work:

        def ours(name: str, **options: Any) -> SemiSupervisedTrainer:
            quiet = {"eval_strategy": "no", "save_strategy": "no", "disable_tqdm": True}
            options |= {"method": "supervised", "include_num_input_tokens_seen": "non_padding"}
            return trainer_for(files, SemiSupervisedConfig(output_dir=f"{work}/{name}", **quiet | options))

        def report(name: str, trainer: SemiSupervisedTrainer, is_scored: bool) -> None:
            with redirect_stdout(io.StringIO()):
                trainer.train()
            seconds, scores = trainer.results["train"]["seconds"], trainer.results["after"]["dev"]
            bleu = next(iter(scores.values()))["bleu"] if is_scored else ""
            print_row(name, seconds / 2, trainer.state.num_input_tokens_seen / seconds, bleu)

        brief = ours("adamw", max_steps=40, optim="adamw_torch_fused", generation_max_length=2, generation_num_beams=1)
        brief.model.directions["forward"].tokenizer.save_pretrained(f"{work}/tokenizer")
        tokenizer = Path(work, "tokenizer/tokenizer.json")
        peer = train_eole(args.eole, args.data, *args.languages, tokenizer, args.steps, Path(work, "eole"))
        print_row("trainer", "seconds a direction", "target tokens/s", "dev BLEU")
        print_row("Eole", peer.seconds, peer.target_tokens / peer.seconds, peer.dev_bleu)
        report("ours, AdamW", brief, is_scored=False)
        report("ours, default", ours("default", time_budget=peer.seconds / 60), is_scored=True)


if __name__ == "__main__":
    main()
