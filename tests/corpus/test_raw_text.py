"""Text as users bring it. All of it is synthetic, or model-written for these tests."""

import gzip
import json
import random
import unicodedata
from itertools import islice

import pytest

from hf_semisup import InputError, TrainingText
from hf_semisup.corpus import raw_text
from hf_semisup.corpus.augmentation import Augmentation
from hf_semisup.corpus.cleaning import LineCounts
from hf_semisup.corpus.monolingual import MonolingualText
from hf_semisup.corpus.normalising import match_key, words
from hf_semisup.corpus.pair_store import PairStore
from hf_semisup.corpus.segmenting import join_sentences, split_sentences
from hf_semisup.experiments.demo.en_cs import ENGLISH_CZECH
from tests.tiny import cli

GENERATOR = random.Random(0)
PAIRS = list(dict.fromkeys(ENGLISH_CZECH.sentence(GENERATOR) for _ in range(900)))
ENGLISH, CZECH = map(list, zip(*PAIRS, strict=True))


def rows(first, second, languages=("en", "cs")):
    return [dict(zip(languages, pair, strict=True)) for pair in zip(first, second, strict=False)]


def kept(text):
    return list(text.monolingual["target"].in_order())


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Mrs. Lee paid 3.50 at 9 a.m. on Friday.", '"Stop!" she said.', "See www.a.org/b.html now."]),
        ("en", ['He said, "I came.', "I saw.", 'I left."']),
        ("fr", ["1. M. Roux est là !", "Vraiment ?"]),
        ("zh", ["我饿了。", "你呢？", "走吧！"]),
        ("am", ["ሰላም ነው።", "ደህና ነኝ።"]),
        ("ur", ["یہ کتاب ہے۔", "وہ گھر ہے۔"]),
        ("qaa", ["यह घर है।", "वह पेड़ है।"]),
        ("bo", ["ང་འགྲོ་གི་ཡིན།", "ཁོང་ཡོང་གི་རེད།"]),
        ("km", ["ខ្ញុំទៅ។", "គាត់មក។"]),
    ],
)
def test_sentences_are_split_and_joined_in_any_script(language, sentences):
    line = ("" if language == "zh" else " ").join(sentences)
    assert split_sentences(line, language) == sentences and join_sentences(sentences) == line


def test_splitting_loses_nothing_and_ascii_shortcuts_change_nothing():
    generator = random.Random(0)
    for _ in range(500):
        line = "".join(generator.choices([*'ab.!?" 。“”(1)།', "Dr. ", " The", "..."], k=14)).strip()
        assert "".join(split_sentences(line, "en")).replace(" ", "") == line.replace(" ", "")
        plain = "a" + bytes(generator.choices(range(32, 127), k=12)).decode()
        assert (match_key(plain) + "é", [*words(plain), "é"]) == (match_key(f"{plain}é"), words(f"{plain} é"))


@pytest.mark.parametrize("pairs", [0, 300])
def test_a_crawl_gives_its_sentences_and_inspect_says_so(tmp_path, pairs):
    good = ["Der Zug kam um 7 Uhr.", "Dr. Weber wartete z. B. am Gleis.", "Niemand stieg aus.", "Tom & Anna lachen."]
    crawl = [
        "Start | Suche | Impressum",
        " ".join(good[:3]),
        "https://example.org/a?b=1",
        '<div class="x"></div>',
        "12:30",
    ]
    crawl += [
        "a { color: red; }",
        f"<p>{good[0]}</p><li>Tom &amp; <b>Anna</b> lachen.</li>",
        CZECH[0],
        "今天下午会下雨。",
        "",
    ]
    (tmp_path / "crawl.de").write_text("\n".join(crawl), encoding="utf-8")
    (tmp_path / "t.jsonl").write_text(
        "\n".join(json.dumps({"en": f"The train came at {n}.", "de": f"Der Zug kam um {n}."}) for n in range(pairs))
    )
    options = ["inspect", *[tmp_path / "t.jsonl"] * bool(pairs), "--source_lang", "en", "--target_lang", "de"]
    options += ["--target_monolingual", tmp_path / "crawl.de"]
    assert list(map(json.loads, cli(*options, "--dump")[1].splitlines()))[pairs:] == [{"de": one} for one in good]
    said = cli(*options)[1]
    assert all(
        part in said for part in ("4 kept", "3 markup", "2 no words", "2 other language", "1 duplicate", "'12:30'")
    )


def test_a_language_that_no_identifier_knows_is_kept_and_still_cleaned():
    unknown = [text.translate(str.maketrans("aeiouklnpst", "ueaoitmkbwq")) for text in CZECH]
    for pairs in (0, 5, 300):
        text = TrainingText(
            "en",
            "qaa",
            rows(ENGLISH, unknown[:pairs], ("en", "qaa")) or None,
            target_monolingual=unknown[300:] + ENGLISH[:50],
        )
        assert set(kept(text)) >= set(unknown[300:])
    assert len(kept(text)) < len(unknown[300:]) + 3


def test_text_in_the_wrong_language_is_refused():
    for first, second, message in ((CZECH, ENGLISH, "Swap them"), (CZECH[:4], ENGLISH, "Swap them")):
        with pytest.raises(InputError, match=message):
            TrainingText("en", "cs", rows(first, second))
    unknown = [text.translate(str.maketrans("aeiouklnpst", "ueaoitmkbwq")) for text in CZECH]
    with pytest.raises(InputError, match="the qaa text looks like en"):
        TrainingText("en", "qaa", rows(unknown, ENGLISH, ("en", "qaa")))
    with pytest.raises(InputError, match="the de text looks like cs"):
        TrainingText("en", "de", rows(ENGLISH, CZECH, ("en", "de")))
    with pytest.raises(InputError, match="should be en"):
        kept(TrainingText("cs", "en", rows(ENGLISH, CZECH), target_monolingual=CZECH))
    assert len(TrainingText("en", "cs", rows(CZECH, ENGLISH), filter_text=False).pairs) == len(PAIRS)


@pytest.mark.parametrize(("line", "shift"), [(0, 1), (200, 1), (500, 2), (300, 40)])
def test_shifted_files_are_refused_near_the_line(line, shift):
    shifted = CZECH[:line] + CZECH[line + shift :]
    for first, second, languages in ((ENGLISH, shifted, ("en", "cs")), (shifted, ENGLISH, ("cs", "en"))):
        with pytest.raises(InputError, match="part at about line") as caught:
            TrainingText(*languages, rows(first, second, languages))
        assert line - 3 <= int(str(caught.value).split("line ")[1].partition(":")[0]) <= line + shift + 5


@pytest.mark.parametrize("order", [None, str, lambda pair: len(pair[0]), lambda pair: len(pair[1])])
def test_sound_pairs_are_not_refused_in_any_order(order):
    pairs = sorted(PAIRS, key=order) if order else PAIRS
    assert len(TrainingText("en", "cs", rows(*zip(*pairs, strict=True))).pairs) == len(PAIRS)


def test_the_same_text_in_another_form_is_the_same_text():
    decomposed = [unicodedata.normalize("NFD", text) for text in CZECH]
    train = [CZECH[0], decomposed[0], f"\u202b{decomposed[1]}\u200f", "\u200f\u200b", "Tom &amp; ne\u200cní"]
    text = TrainingText(
        "en",
        "cs",
        rows([ENGLISH[0], ENGLISH[0], "One.", "Two.", "a&copy=1"], train),
        rows(ENGLISH[1:2], CZECH[1:]),
        target_monolingual=decomposed[1:3],
    )
    assert list(text.pairs) == [PAIRS[0], ("a&copy=1", "Tom & ne\u200cní")] and kept(text) == CZECH[2:3]
    assert text.counts["parallel"].dropped == {"duplicate": 1, "found in dev or test": 1, "blank": 1}


def test_text_for_moses_and_an_enormous_dev_line_are_refused():
    with pytest.raises(InputError, match="tokenised for Moses"):
        TrainingText("en", "it", rows(["It &apos;s late .", "Go ."], ["È tardi .", "Vai ."], ("en", "it")))
    with pytest.raises(InputError, match="Row 2 of the dev set has over 10,000"):
        TrainingText("en", "cs", dev=rows([ENGLISH[0], "word " * 3_000], CZECH))


@pytest.mark.parametrize("seed", range(5))
def test_repeats_go_however_little_fits_in_memory(monkeypatch, seed):
    monkeypatch.setattr(raw_text, "SENTENCES_IN_MEMORY", 4)
    lines, counts = [f"é{n}" for n in random.Random(seed).choices(range(300), k=600)], LineCounts()
    assert sorted(raw_text.distinct(lines, counts)) == sorted(set(lines))
    assert counts.dropped["duplicate"] == 600 - len(set(lines))


@pytest.mark.parametrize("name", ["text.gz", "text.jsonl", "text.tsv"])
def test_a_sorted_corpus_is_mixed_in_every_format(tmp_path, monkeypatch, name):
    monkeypatch.setattr(raw_text, "SENTENCES_IN_MEMORY", 100)
    monkeypatch.setattr("hf_semisup.corpus.monolingual.SHUFFLE_WINDOW", 100)
    lines = [f"{topic} {n}" for topic in ("news", "medicine") for n in range(2_000)]
    written = {"text.jsonl": [json.dumps({"text": line}) for line in lines], "text.tsv": ["text", *lines]}.get(
        name, lines
    )
    (tmp_path / name).write_bytes((gzip.compress if name.endswith("gz") else bytes)("\n".join(written).encode()))
    drawn = islice(MonolingualText(tmp_path / name, "text").shuffled("0"), 800)
    assert sum("medicine" in line for line in drawn) == pytest.approx(400, abs=50)


def test_variants_of_the_pairs_stay_true_translations():
    pairs = [("I have 3 cats.", "我有3只猫。"), ("It is 3.5 km.", "有3.5公里。"), ("Go!", "走！")]
    found = [one for seed in range(200) for one in Augmentation.of(PairStore(pairs))(pairs, 0, 0.5, f"{seed}")]
    assert len(found) == pytest.approx(300, abs=40) and ("GO!", "走！") in found and ("Go! Go!", "走！走！") in found
    digits = [["".join(filter(str.isdigit, text)) for text in pair] for pair in found]
    assert all(source == target for source, target in digits) and len({source for source, _ in digits}) > 50
