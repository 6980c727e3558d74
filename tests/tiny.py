"""Tiny real models, and the small steps that many tests share."""

import copy
import inspect
import io
import itertools
import os
import signal
import socket
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, TrainerCallback

import hf_semisup
from benchmarks.harness import importing_from
from benchmarks.textbook import Plain
from hf_semisup import SemiSupervisedConfig, SemiSupervisedTrainer
from hf_semisup.cli.main import main
from hf_semisup.decoding import stock
from hf_semisup.decoding.search import search
from hf_semisup.fast import backend as fast
from hf_semisup.files import read_json
from hf_semisup.models.direction import Direction
from hf_semisup.models.export import SETTINGS_NAME
from hf_semisup.models.new.tokenizer import train_tokenizer
from hf_semisup.models.tokens import PaddedExamples
from hf_semisup.objective.round_trips import Route

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-c", "from hf_semisup.cli.main import main; main()"]
FAMILIES = ["marian", "bart", "m2m_100", "t5"]
SENTENCES = ["the cat sat", "a dog", "the dog sat on a mat and the cat ran", "cat", "on the mat a dog ran"]
PLAIN_STEP = {"optim": "sgd", "learning_rate": 1.0, "lr_scheduler_type": "constant", "max_grad_norm": 0, "max_steps": 1}


class Stock(Plain):
    """The textbook, searching each sentence alone: in a batch, its beams may outrun their own length limit."""

    def latents(self, sentences, k):
        return [Plain.latents(self, [sentence], k)[0] for sentence in sentences]


def lines(path):
    return Path(path).read_text(encoding="utf-8").split("\n")[:-1]


def read_rows(folder, name):
    sides = lines(folder / f"{name}.zh"), lines(folder / f"{name}.en")
    return [{"zh": zh, "en": en} for zh, en in zip(*sides, strict=True)]


def config(folder, **options):
    quiet = {"save_strategy": "no", "disable_tqdm": True, "bf16": False}
    if "activation_checkpointing" in options.keys() - SemiSupervisedConfig.__dataclass_fields__:
        options["gradient_checkpointing"] = options.pop("activation_checkpointing")  # its name in transformers 5.17
    return SemiSupervisedConfig(output_dir=str(folder), **quiet | options)


@cache
def small_tokenizer():
    return train_tokenizer(SENTENCES * 2, 600, 64)


def random_model(family, tokenizer, seed=0, **overrides):
    torch.manual_seed(seed)
    tokens = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    start = tokenizer.pad_token_id if "t5" in family else tokenizer.eos_token_id
    shape = {"d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}
    if "t5" not in family:
        sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32, "layerdrop": 0.0}
        shape = {f"{stack}_{name}": value for stack in ("encoder", "decoder") for name, value in sizes.items()}
        shape |= {"max_position_embeddings": 320, "init_std": 0.3, "dropout": 0.0, "attention_dropout": 0.0}
        shape |= {"forced_eos_token_id": None}
    settings = {"vocab_size": len(tokenizer), "d_model": 16, "decoder_start_token_id": start} | tokens | shape
    return AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(family, **settings | overrides))


def random_direction(family, seed=0, languages=("xx", "yy"), **overrides):
    """Its beams end at different lengths, because EOS is given a large, varying score."""
    tokenizer = small_tokenizer()
    model = random_model(family, tokenizer, seed, **overrides).eval()
    with torch.no_grad():
        model.get_output_embeddings().weight[tokenizer.eos_token_id] *= 2
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_()
    return Direction(model, tokenizer, *languages)


def weights(pair):
    return {name: value.detach().to("cpu", copy=True) for name, value in pair.named_parameters() if value.requires_grad}


def step_gradient(pair, folder, data, **options):
    """The gradient of one real optimiser step on a copy of the pair, and the step's log."""
    pair = copy.deepcopy(pair)
    before = weights(pair)
    trainer = SemiSupervisedTrainer(pair, config(folder, **PLAIN_STEP | {"supervised_steps": 0} | options), **data)
    trainer.train()
    log = next(entry for entry in trainer.state.log_history if "loss" in entry)
    return {name: before[name] - value for name, value in weights(pair).items()}, log


def autograd_gradient(pair, loss):
    named = {name: value for name, value in pair.named_parameters() if value.requires_grad}
    return dict(zip(named, torch.autograd.grad(loss, list(named.values()), materialize_grads=True), strict=True))


def assert_close(found, expected, tolerance=1e-4):
    scale = max(value.abs().max() for value in expected.values())
    assert scale > 0
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * float(scale))


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            self.action()


class Crash(Exception):
    pass


def crash():
    raise Crash


def cli(*arguments):
    """Exit status, output and errors of `hf-semisup`, run in this process."""
    output, errors, status = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, output.getvalue(), errors.getvalue()


def run(*command, **settings):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=400, **settings)
    assert done.returncode == 0, done.stderr[-12_000:]
    return done.stdout


def translate_exported(folder, texts):
    import ctranslate2

    settings, tokenizer = read_json(folder / SETTINGS_NAME), AutoTokenizer.from_pretrained(folder / "tokenizer")
    sources = [tokenizer.convert_ids_to_tokens(tokenizer.encode(settings["input_prefix"] + text)) for text in texts]
    found = ctranslate2.Translator(str(folder)).translate_batch(
        sources, target_prefix=[settings["target_prefix"]] * len(sources), **settings["options"]
    )
    return [
        tokenizer.decode(tokenizer.convert_tokens_to_ids(one.hypotheses[0]), skip_special_tokens=True) for one in found
    ]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


LAUNCH = [
    sys.executable,
    "-m",
    "accelerate.commands.launch",
    "--config_file",
    ROOT / "recipes/accelerate/two_cpus.yaml",
]
LAUNCH_ENVIRONMENT = importing_from(ROOT) | {"GLOO_SOCKET_IFNAME": "lo"}


def launch_two(*command, **settings):
    return run(*LAUNCH, "--main_process_port", free_port(), *command, env=LAUNCH_ENVIRONMENT, **settings)


def stock_log_probs(direction, examples, smoothing=0.0, word_dropout=0.0):
    return stock.log_probs(direction, PaddedExamples.of(direction, examples, word_dropout), smoothing)


def packed_log_probs(direction, examples, smoothing=0.0, word_dropout=0.0):
    return fast.log_probs(direction, PaddedExamples.of(direction, examples, word_dropout), smoothing)


def kill_at_write(number, signal_number=signal.SIGKILL, only=""):
    """From now on, signal this process as it is about to make its `number`th change to a path that holds `only`."""
    changes = itertools.count(1)

    def watch(event, details):
        is_change = event in ("os.rename", "os.mkdir", "os.remove", "os.symlink", "os.link")
        is_change = is_change or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and only in str(details[0]) and next(changes) == number:
            os.kill(os.getpid(), signal_number)

    sys.addaudithook(watch)


def public_api():
    """The exported classes and their methods, but for the hooks that only the Trainer's loop calls."""
    hooks = {"forward", "activation_checkpointing_enable", "gradient_checkpointing_enable", "init_hf_repo", "log"}
    hooks |= {"get_train_dataloader", "get_batch_samples", "training_step", "compute_loss", "create_optimizer"}
    found = []
    for kind in (getattr(hf_semisup, name) for name in hf_semisup.__all__):
        names = (name for name in vars(kind) if not name.startswith("_") and name not in (*hooks, "floating_point_ops"))
        found += [
            kind,
            *filter(
                lambda one: inspect.isfunction(one) or inspect.ismethod(one), (getattr(kind, name) for name in names)
            ),
        ]
    return found


def searched(direction, texts):
    """The search's own best text for each, loops and all, as other engines give it."""
    settings = direction.generation_settings()
    found = search(
        direction, direction.encode_sources(texts), [direction.length_limit(settings)] * len(texts), settings
    )
    return direction.decode([row[0].tokens for row in found])


def pin_latents(monkeypatch):
    """Later steps still search, but get the first one's latents, which rounding could otherwise change."""
    round_trips, first = Route.round_trips, {}
    monkeypatch.setattr(
        Route,
        "round_trips",
        lambda route, texts, targets: first.setdefault(tuple(texts), round_trips(route, texts, targets)),
    )
