"""Train an English-Czech pair with monolingual text, and publish it to a local hub.

Give --data DIR, a folder with train.en, train.cs, dev.*, test.*, mono.cs and mono.en. Without it, a synthetic demo
runs offline. Every option of `hf-semisup train` works here. --study repeats Bojar and Tamchyna's comparison of a
language model, synthetic pairs and back-off, beside our default method.
"""

from hf_semisup.cli.recipe import run_recipe
from hf_semisup.experiment.demo.en_cs import ENGLISH_CZECH
from hf_semisup.experiment.study import study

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
    run_recipe(__doc__, ENGLISH_CZECH, DEMO, study)
