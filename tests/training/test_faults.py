"""Real processes that are killed, interrupted, short of memory, or spread over two launchers."""

import gc
import json
import multiprocessing
import os
import random
import signal
import subprocess

import hf_semisup.evaluation.report
from hf_semisup import TranslationPair
from hf_semisup.cli.main import main
from hf_semisup.hub.local import resolve
from tests.tiny import (
    LAUNCH,
    LAUNCH_ENVIRONMENT,
    PLAIN_STEP,
    ROOT,
    assert_close,
    assert_same_weights,
    cli,
    free_port,
    kill_at_write,
    lines,
    step_gradient,
    weights,
)

STEPS = 24


def command(corpus, folder):
    size = ["--width", 16, "--encoder_layers", 1, "--decoder_layers", 1, "--per_device_train_batch_size", 4]
    files = ["--train", corpus / "train", "--target_monolingual", corpus / "mono.en", "--output_dir", folder / "out"]
    steps = ["--max_steps", STEPS, "--supervised_steps", 10, "--save_steps", 1, "--save_total_limit", 2]
    rest = ["--bf16", "false", "--hub_dir", folder / "hub", "--resume_from_checkpoint", "true"]
    rest += ["--filter_text", "false"]  # each of the many processes would load the language identifier
    return list(map(str, ["train", "--source_lang", "zh", "--target_lang", "en", *size, *files, *steps, *rest]))


def main_until_signal(arguments, log, *moment):
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    hf_semisup.evaluation.report._chart = lambda *_: ""
    gc.freeze()
    kill_at_write(*moment)
    main(arguments)


def test_a_run_killed_twenty_times_ends_as_an_unbroken_one(corpus, tmp_path):
    assert cli(*command(corpus, tmp_path / "unbroken"))[0] == 0
    unbroken = TranslationPair.from_pretrained(tmp_path / "unbroken/out")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hf_semisup.cli.train", "transformers.models.marian.modeling_marian", __name__])
    generator, out, log = random.Random(0), tmp_path / "out", tmp_path / "log"

    # A checkpoint makes about 25 changes, so these fall all over the next two.
    moments = [(generator.randint(1, 60), signal.SIGKILL, "checkpoint-") for _ in range(14)]
    moments[5:5] = [(30, signal.SIGINT, "checkpoint-"), (30, signal.SIGTERM, "checkpoint-")]
    moments += [(2, signal.SIGKILL, name) for name in ("out/.forward.partial", "history.json", ".publishing-", "/blob")]
    for moment in moments:
        process = context.Process(target=main_until_signal, args=(command(corpus, tmp_path), log, *moment))
        process.start()
        process.join()
        assert process.exitcode == (-9 if moment[1] == signal.SIGKILL else 128 + moment[1]), log.read_text()
        assert process.exitcode == -9 or "--resume_from_checkpoint true" in log.read_text()
        for snapshot in tmp_path.glob("hub/*/snapshots/*"):
            assert (snapshot / "model.safetensors").exists() and (snapshot / "tokenizer.json").exists()

    assert cli(*command(corpus, tmp_path))[0] == 0
    assert_same_weights(TranslationPair.from_pretrained(out), unbroken)
    published = (resolve(tmp_path / "hub", name) for name in ("out-zh-en", "out-en-zh"))
    assert_same_weights(TranslationPair.from_models(*published, "zh", "en"), unbroken)


def write_job(folder, trained, data, options, **more):
    job = {"model": str(trained), "data": data, "runs": {str(folder / "out"): options}, **more}
    (folder / "job.json").write_text(json.dumps(job))
    return [ROOT / "tests/training/ranks.py", folder / "job.json"]


def test_two_launchers_give_the_gradient_of_one_process(pair, trained, rows, corpus, tmp_path):
    data = {"train_dataset": rows[:4], "target_monolingual": lines(corpus / "mono.en")[:4]}
    job = write_job(tmp_path, trained, data, PLAIN_STEP | {"per_device_train_batch_size": 2})
    machines = [*LAUNCH, "--num_machines", 2, "--main_process_port", free_port(), "--machine_rank"]
    launchers = [subprocess.Popen(list(map(str, [*machines, rank, *job])), env=LAUNCH_ENVIRONMENT) for rank in (0, 1)]
    assert [launcher.wait(300) for launcher in launchers] == [0, 0]
    after = weights(TranslationPair.from_pretrained(tmp_path / "out"))
    expected, _ = step_gradient(pair, tmp_path / "alone", data, per_device_train_batch_size=4)
    assert_close({name: value - after[name] for name, value in weights(pair).items()}, expected)


def test_when_one_rank_runs_out_of_memory_all_exit_with_advice(trained, rows, tmp_path):
    job = write_job(tmp_path, trained, {"train_dataset": rows[:8]}, {"max_steps": 5}, greedy_rank=1)
    arguments = list(map(str, [*LAUNCH, "--main_process_port", free_port(), *job]))
    done = subprocess.run(arguments, env=LAUNCH_ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode != 0
    assert "Process 1 ran out of memory. Resume with slice_tokens" in done.stderr
