"""Every sentence of every line comes out, and nothing else does."""

import os
import random
import resource
import subprocess
from string import ascii_lowercase

import pytest
import torch

from hf_semisup import SemiSupervisedTrainer
from hf_semisup.corpus.cleaning import vocabulary_of
from hf_semisup.corpus.repetition import changes_numbers, is_loop, without_loops
from hf_semisup.decoding.pieces import pieces_of
from hf_semisup.decoding.translation import Reranker, translation_lists
from hf_semisup.objective.latent_guard import LatentGuard
from tests.families import write_checkpoint
from tests.tiny import COMMAND, cli, config, lines


@pytest.mark.parametrize(("language", "read", "written"), [("zh", "", " "), ("en", " ", "")])
def test_a_line_of_many_sentences_is_their_translations_joined(pair, dev, language, read, written):
    sentences, is_reverse = [row[language] for row in dev] * 3, language == "en"
    [found] = pair.translate([read.join(sentences)], is_reverse)
    assert found == written.join(pair.translate(sentences, is_reverse))


def test_lists_reranking_and_evaluation_split_lines_too(pair, dev, tmp_path):
    forward, reverse = pair.directions.values()
    sentences = [row["zh"] for row in dev[:3]]
    *parts, whole = translation_lists(forward, [*sentences, "".join(sentences)], Reranker(reverse, 2.0))
    assert whole[0].text == " ".join(row[0].text for row in parts) and len(whole) == 4
    assert whole[0].reverse_log_prob == pytest.approx(sum(row[0].reverse_log_prob for row in parts), rel=1e-4)
    assert whole[1].score == pytest.approx(
        whole[0].score - min(row[0].score - row[1].score for row in parts) / 3, abs=1e-4
    )
    predicted = SemiSupervisedTrainer(pair, config(tmp_path)).predict([{"zh": "".join(sentences), "en": "x"}])
    assert predicted.predictions["zh-en"] == [" ".join(pair.translate(sentences))]


def test_a_sentence_is_cut_to_what_the_model_can_write(pair):
    line = "，".join(["老师买了书"] * 80)
    [pieces] = pieces_of(pair.directions["forward"], [line], 200)
    assert "".join(one.text for one in pieces) == line and max(len(one.tokens) for one in pieces) <= 200 / 1.5
    assert all(one.text.endswith("，") for one in pieces[:-1])


def test_what_has_nothing_to_translate_is_copied_and_what_is_invisible_is_blank(pair):
    copied = ["2048", "https://example.org/a?b=1", "me@example.org", "😀 12:30 --"]
    assert pair.translate([*copied, "\u200f", " \u200b\u2060"]) == [*copied, "", ""]


def test_capitals_are_read_as_the_words_that_they_spell(pair, dev):
    sentences = [row["en"] for row in dev]
    assert pair.translate([text.upper() for text in sentences], reverse=True) == pair.translate(sentences, reverse=True)
    [[piece]] = pieces_of(pair.directions["forward"], ["老师买了TEACHER和STUDENT。"], 200)
    assert piece.text == "老师买了TEACHER和STUDENT。"


@pytest.mark.parametrize("beams", [1, 4])
def test_a_loop_is_never_written(pair, dev, beams):
    direction, text = pair.directions["forward"], dev[0]["zh"]
    direction.model.final_logits_bias[0, direction.encode_targets(["the"])[0][0]] += 30
    stock = direction.model.generate(torch.tensor(direction.encode_sources([text])), num_beams=beams)
    assert direction.decode(stock.tolist())[0].count("the the") > 50
    [found] = pair.translate([text], num_beams=beams)
    assert found and "the the the the" not in found
    assert not any("the the the the" in one.text for one in translation_lists(direction, [text])[0])


def test_only_more_repeats_than_the_source_has_are_a_loop():
    assert [is_loop("不，" * count, "no " * 6) for count in (3, 6, 7)] == [False, False, True]
    assert not is_loop("It costs 1000000... www.a.org, very very good", "x") and is_loop("I like the cat. " * 3, "x")
    assert not is_loop("1月2月3月4月", "January to April")
    generator = random.Random(0)
    for _ in range(300):
        text = "".join(
            generator.choice(["a", "ab ", "the cat sat, ", "0", "-"]) * generator.randint(1, 14) for _ in range(4)
        )
        assert not is_loop(without_loops(text, "x"), "x")


def test_a_latent_may_spell_a_number_but_not_change_it():
    same = [("三本", "3 books"), ("10月3日", "October 3"), ("4 827", "4,827"), ("१२", "12"), ("一百", "100")]
    assert not any(changes_numbers(*pair) for pair in same)
    assert all(changes_numbers(*pair) for pair in [("2008", "2048"), ("很多", "4827"), ("4 和 5", "3 and 5")])


def guard_for(pairs):
    return LatentGuard.of(pairs, *(vocabulary_of(pair[side] for pair in pairs) for side in (1, 0)))


def test_the_guards_allow_a_close_language_and_still_catch_a_copy(rows):
    close = [(row["en"], row["en"].replace(" will ", " vil ")) for row in rows]  # half of them are alike
    guard = guard_for(close[:300])
    assert sum(bool(guard.faults(latent, sentence)) for sentence, latent in close[300:]) <= 2
    assert all("copy" in guard.faults(sentence, sentence) for sentence, latent in close[300:] if sentence != latent)
    distant = guard_for([(row["en"], row["zh"]) for row in rows])
    assert distant.faults(rows[0]["en"], rows[0]["en"]) == ["copy", "wrong_language"]
    assert [distant.faults(latent, "The 12 books.") for latent in ("12本书", "13本书", "12本书书书书")] == [
        [],
        ["changed_number"],
        ["loop"],
    ]


def test_rows_that_lack_a_side_keep_their_place(pair, rows, dev, tmp_path):
    test = [dev[0], {"zh": "", "en": dev[1]["en"]}, {"zh": dev[2]["zh"]}, dev[3]]
    trainer = SemiSupervisedTrainer(pair, config(tmp_path, max_steps=1), train_dataset=rows, test_dataset=test)
    trainer.train()
    expected = pair.translate([row["zh"] for row in test])
    assert trainer.predict(test).predictions["zh-en"] == lines(tmp_path / "translations/test.zh-en.txt") == expected
    assert trainer.predict(test).metrics == trainer.predict([dev[0], dev[3]]).metrics
    assert trainer.predict([{"zh": row["zh"]} for row in test]).predictions["zh-en"] == expected


def test_t5_needs_its_languages_and_names_lines_that_it_cannot_read(translated, rows, tmp_path, caplog):
    english, tasks = [row["en"] for row in rows], {"translation_en_to_de": {"prefix": "into "}}
    folder = write_checkpoint("t5", tmp_path / "t5", english, english, task_specific_params=tasks)
    status, _, errors = cli("translate", folder)
    assert status == 2 and "--source_lang and --target_lang" in errors
    translated("The cook\n\nThe Ł\n", "--source_lang", "en", "--target_lang", "de", "--max_new_tokens", 2, model=folder)
    assert "could not read a character in line 3." in caplog.text


def test_an_open_pipe_is_answered_and_a_full_disk_is_an_error(trained, pair, dev, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))

    command, environment = [*COMMAND, "translate", trained], os.environ | {"PYTHONUNBUFFERED": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        for row in dev[:2]:
            print(row["zh"], file=process.stdin, flush=True)
            assert [process.stdout.readline().strip()] == pair.translate([row["zh"]])
    with (tmp_path / "out").open("w") as output:
        pipes |= {"stdout": output, "stderr": subprocess.PIPE, "env": environment, "preexec_fn": small_files}
        with subprocess.Popen(command, **pipes) as process:
            errors = process.communicate("2048\n" * 300)[1]
    assert process.returncode == 1 and "File too large" in errors and "Traceback" not in errors


def test_a_phrase_said_three_times_is_a_loop_wherever_it_starts():
    generator = random.Random(0)
    for _ in range(300):
        letters = "".join(generator.sample(ascii_lowercase, 26))
        start, size = generator.randrange(9), generator.randint(8, 12)
        before, phrase, after = letters[:start], letters[start : start + size], letters[-generator.randint(1, 5) :]
        assert is_loop(before + phrase * 3 + after, "x") and not is_loop(before + phrase * 2 + after, "x")
