import os

os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}

import gc
import io
import sys
from types import SimpleNamespace

import pytest
from filelock import FileLock

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.cli.main import main
from hf_semisup.experiments.demo.zh_en import CHINESE_ENGLISH
from tests.tiny import config, read_rows


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """Every `train()` collects garbage, which would otherwise walk all that torch and transformers have made."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """A folder that all workers see, so that they train one pair between them."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session")
def corpus(shared):
    folder = shared / "corpus"
    with FileLock(shared / "corpus.lock"):
        if not folder.exists():
            CHINESE_ENGLISH.write_corpus(folder, {"train": 400, "dev": 21, "test": 12, "mono.zh": 90, "mono.en": 100})
    return folder


@pytest.fixture(scope="session")
def trained(shared, corpus):
    """The output folder of a tiny pair that has half learnt the toy grammar, so its latents end and differ."""
    folder = shared / "trained"
    with FileLock(shared / "trained.lock"):
        if not (folder / "results.json").exists():
            rows = read_rows(corpus, "train")
            size = {"width": 32, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0, "sharing": "none"}
            args = config(folder, max_steps=270, per_device_train_batch_size=16, learning_rate=1e-2)
            args.word_dropout = args.subword_dropout = 0.0
            pair = TranslationPair.from_scratch(rows, "zh", "en", **size)
            SemiSupervisedTrainer(pair, args, train_dataset=rows).train()
    return folder


@pytest.fixture(autouse=True)
def no_charts(request, monkeypatch):
    """Drawing takes longer than a tiny run, so only the tests that look at a report draw."""
    if "charts" not in request.keywords:
        monkeypatch.setattr("hf_semisup.evaluation.report._chart", lambda *_: "")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Every step takes a quarter of a second, whatever the machine is doing. A test may change that."""
    clock = SimpleNamespace(now=0.0, tick=0.25)

    def read():
        clock.now += clock.tick
        return clock.now

    monkeypatch.setattr("hf_semisup.callbacks.time_budget.perf_counter", read)
    return clock


@pytest.fixture
def pair(trained):
    return TranslationPair.from_pretrained(trained)


@pytest.fixture
def rows(corpus):
    return read_rows(corpus, "train")


@pytest.fixture
def dev(corpus):
    return read_rows(corpus, "dev")


@pytest.fixture
def translated(trained, monkeypatch, capsysbinary):
    def call(text, *options, model=trained / "forward"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        main(["translate", str(model), *map(str, options)])
        return capsysbinary.readouterr().out.decode().split("\n")[:-1]

    return call
