import random
import tracemalloc
from collections import Counter
from itertools import islice, repeat

import numpy as np
import pytest
from datasets import Dataset

from hf_semisup import SemiSupervisedTrainer
from hf_semisup.corpus import monolingual
from hf_semisup.corpus.batching import BatchSize, EndlessBatches, Position, epoch_batches
from hf_semisup.corpus.cleaning import clean_pairs, oov_ratio, vocabulary_of
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.corpus.normalising import match_key
from hf_semisup.objective.batches import StepBatches
from tests.tiny import config, lines


def stream(text, size, position=None, order="group_by_length"):
    return EndlessBatches(
        text.shuffled, lambda texts: list(map(len, texts)), 99, size, "0", "text", position or Position(), order
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_pass_over_a_file_gives_each_line_once(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(monolingual, "_BLOCK_BYTES", generator.randint(1, 40))
    expected = [f"{number}{'中' * generator.randint(1, 12)}" for number in range(60)]
    (tmp_path / "text").write_bytes(
        (generator.choice(["\n", "\r\n"]).join(expected) + generator.choice(["", "\n"])).encode()
    )
    found = list(MonolingualText(tmp_path / "text", "text").shuffled("seed"))
    assert found != expected and sorted(found) == sorted(expected)


@pytest.mark.parametrize("size", [BatchSize(4), BatchSize(30, in_tokens=True)])
@pytest.mark.parametrize("kind", ["list", "dataset", "stream", "endless"])
def test_a_stream_resumes_anywhere_and_reshuffles_when_it_wraps(size, kind, monkeypatch):
    monkeypatch.setattr(monolingual, "ENDLESS_AFTER", 10 if kind == "endless" else 1_000)
    texts = [f"{number}x{'x' * (number % 7)}" for number in range(100)]
    dataset = Dataset.from_dict({"text": texts})
    text = MonolingualText(
        {
            "list": texts,
            "dataset": dataset,
        }.get(kind, dataset.to_iterable_dataset(3)),
        "text",
    )
    assert text.is_endless == (kind == "endless")
    unbroken, batches, positions = stream(text, size), [], []
    for _ in range(60):
        positions.append(unbroken.position)
        batches.append(next(unbroken))
    drawn = [one for batch in batches for one in batch]
    assert sorted(drawn[:100]) == sorted(drawn[100:200]) == sorted(texts) and drawn[:100] != drawn[100:200]
    for start in range(0, 55, 5):
        resumed = stream(text, size, positions[start])
        assert [next(resumed) for _ in range(5)] == batches[start : start + 5]


@pytest.mark.parametrize("count", [3, 64, 70])
def test_mixed_batches_keep_the_longest_sentences_apart_and_lose_none(count):
    texts = ["x" * length for length in range(1, count + 1)]
    text = MonolingualText(texts, "text")
    unbroken, batches, positions = stream(text, BatchSize(2), order="random"), [], []
    for _ in range(count):
        positions.append(unbroken.position)
        batches.append(sorted(map(len, next(unbroken))))
    assert Counter(length for batch in batches for length in batch).keys() == set(range(1, count + 1))
    if count == 64:
        assert batches.count([61, 62]) == batches.count([63, 64]) == 2
        assert np.mean([np.ptp(batch) for batch in batches]) > 10
    for start in range(0, count, 9):
        assert sorted(map(len, next(stream(text, BatchSize(2), positions[start], "random")))) == batches[start]


@pytest.mark.parametrize("seed", range(5))
def test_token_batches_cover_the_corpus_within_their_budget(seed):
    lengths = np.random.default_rng(seed).integers(1, 60, 200)
    batches = epoch_batches(lengths, BatchSize(50, in_tokens=True), "group_by_length", str(seed))
    assert sorted(np.concatenate(batches)) == list(range(200))
    assert all(lengths[batch].sum() <= 50 or len(batch) == 1 for batch in batches)
    assert max(np.ptp(lengths[batch]) for batch in batches) <= 5


def test_ranks_take_equal_steps_of_disjoint_lines_that_add_up(pair, rows, corpus, tmp_path):
    texts = lines(corpus / "mono.en")[:16]
    (tmp_path / "a.txt").write_text("\n".join(texts[:3]))
    (tmp_path / "b.txt").write_text("\n".join(texts[3:]))
    args = config(tmp_path / "out", per_device_train_batch_size=2, monolingual_batch_size=2)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:16], target_monolingual=tmp_path / "*.txt")
    seen = []
    for rank in range(2):
        own = StepBatches(trainer._run.corpora, trainer.settings, rank, 2, {}, lambda: 0)
        batches = [batch for pairs in own.loader() for batch in own.completed([pairs], True)]
        assert [(len(batch.pairs), len(batch.monolingual["target"])) for batch in batches] == [(2, 2)] * 4
        seen += [text for batch in batches for text in batch.monolingual["target"]]
    assert sorted(seen) == sorted(texts)


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_does_not_grow_with_the_monolingual_text(tmp_path, monkeypatch):
    monkeypatch.setattr(monolingual, "SHUFFLE_WINDOW", 2_000)
    monkeypatch.setattr("hf_semisup.corpus.raw_text.SENTENCES_IN_MEMORY", 2_000)

    def peak(count):
        (tmp_path / "text").write_text("".join(f"this is the sentence with the number {n}\n" for n in range(count)))
        return peak_bytes(lambda: sum(1 for _ in MonolingualText(tmp_path / "text", "text").shuffled("0")))

    peak(10)  # imports
    assert peak(40_000) < 1.5 * peak(8_000)


def test_parallel_text_stays_on_disk(monkeypatch):
    monkeypatch.setattr("hf_semisup.corpus.pair_store._BYTES_IN_MEMORY", 1_000)
    pairs = ((f"{number}{'中' * 300}", f"{number}{'x' * 900}") for number in range(5_000))
    found = []
    clean_pairs(islice(repeat(("一", "one")), 30), set())  # imports
    assert peak_bytes(lambda: found.extend(clean_pairs(pairs, set()))) < 5_000 * 100
    assert found[0][4_999] == (f"4999{'中' * 300}", f"4999{'x' * 900}")


def test_each_reason_for_dropping_a_pair_is_counted():
    good = [("你好", "Hello"), ("谢谢", "Thanks"), ("再见", "Goodbye")]
    bad = [good[0], ("", "x"), ("OK", "OK"), ("好", "long " * 60), ("好" * 3_000, "x"), ("早", "good  MORNING")]
    kept, tally = clean_pairs(good + bad, {match_key("Good morning!")})
    assert list(kept) == good
    reasons = ["duplicate", "blank", "untranslated copy", "length ratio", "too long", "found in dev or test"]
    assert tally.dropped == Counter(reasons)


def test_oov_ratio_counts_chinese_by_character_and_english_by_word():
    vocabulary = vocabulary_of(["我爱猫。", "I love cats."])
    assert [oov_ratio(text, vocabulary) for text in ("我爱小狗！", "i LOVE dogs, dogs", "猫爱我")] == [0.5, 0.5, 0]
