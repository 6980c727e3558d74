"""Train a Chinese-English pair with monolingual text, and publish it to a local hub.

Give --data DIR, a folder with train.zh, train.en, dev.*, test.*, mono.zh and mono.en. Without it, a synthetic demo
runs offline. Every option of `hf-semisup train` works here.
"""

from hf_semisup.cli.recipe import run_recipe
from hf_semisup.experiment.demo.zh_en import CHINESE_ENGLISH

DEMO = {
    "width": 64,
    "dropout": 0.1,
    "per_device_train_batch_size": 32,
    "learning_rate": 6e-3,
    "max_steps": 380,
    "supervised_steps": 190,
    "logging_steps": 0.25,
    "eval_steps": 0.25,
}

if __name__ == "__main__":
    run_recipe(__doc__, CHINESE_ENGLISH, DEMO)
