import json
import random
import sys
import unicodedata

import evaluate
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from hf_semisup import SemiSupervisedTrainer
from hf_semisup.evaluation.significance import bootstrap_scores
from tests.tiny import cli, config, run

CHINESE = ["今天的天气真的很好。", "我喜欢喝𠀀绿茶。", "他在北京工作了三年。"]
GUESSES = ["今天的天气很好。", "我喜欢喝绿茶。", "他在北京工作三年了。"]
SECOND = ["今天天气很好。", "我爱喝绿茶。", "他在北京工作三年了。"]

STAND_IN = """
import datasets
import evaluate
import sacrebleu

class Sacrebleu(evaluate.Metric):
    def _info(self):
        text = datasets.Value("string")
        features = datasets.Features(predictions=text, references=datasets.List(text))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, tokenize=None):
        return {"score": 1000 + sacrebleu.corpus_bleu(predictions, list(zip(*references)), tokenize=tokenize).score}
"""


@pytest.fixture
def files(tmp_path):
    for name, texts in {"hyp": GUESSES, "ref": CHINESE, "ref2": SECOND, "short": SECOND[:2]}.items():
        (tmp_path / name).write_text("\n".join(texts) + "\n", encoding="utf-8")
    return tmp_path


def test_score_equals_sacrebleus_command_however_chinese_is_spelled(files):
    references = files / "ref", files / "ref2"
    options = ["-i", files / "hyp", "-l", "en-zh", "-m", "bleu", "chrf", "-w", 4]
    bleu, chrf = json.loads(run(sys.executable, "-m", "sacrebleu", *references, *options))
    for language in ("zh", "zh_CN", "zho_Hans"):
        found = json.loads(cli("score", files / "hyp", "--refs", *references, "--lang", language, "--json")[1])
        assert (found["bleu"], found["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-4)
        assert found["bleu_signature"] == bleu["signature"]


def test_a_short_reference_is_refused(files):
    status, _, errors = cli("score", files / "hyp", "--refs", files / "ref", files / "short", "--lang", "zh")
    assert status == 2 and "short has 2" in errors


@pytest.mark.parametrize(("text", "language"), [("ང་འགྲོ་གི་ཡིན།", "bo"), ("ฉันไปตลาด", "qaa"), ("我去市场。", "wuu")])
def test_a_script_without_spaces_scores_100_against_itself(tmp_path, text, language):
    (tmp_path / "ref").write_text(text, encoding="utf-8")
    assert "BLEU 100.00" in cli("score", tmp_path / "ref", "--refs", tmp_path / "ref", "--lang", language)[1]


def test_files_are_scored_as_they_are_with_a_notice_of_decomposed_text(tmp_path):
    texts = {"hyp": "Tôi thích cà phê\u200f", "ref": unicodedata.normalize("NFD", "Tôi thích cà phê")}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    _, output, errors = cli("score", tmp_path / "hyp", "--refs", tmp_path / "ref", "--lang", "vi", "--json")
    assert json.loads(output)["chrf"] == pytest.approx(sacrebleu.corpus_chrf([texts["hyp"]], [[texts["ref"]]]).score)
    assert "ref has 1 lines with decomposed" in errors


def test_lowercase_ignores_case(tmp_path):
    (tmp_path / "hyp").write_text("THE CAT SAT DOWN\n")
    (tmp_path / "ref").write_text("the cat sat down\n")
    command = ["score", tmp_path / "hyp", "--refs", tmp_path / "ref", "--lang", "en", "--json"]
    assert [round(json.loads(cli(*command, *flag)[1])["bleu"]) for flag in ([], ["--lowercase"])] == [0, 100]


def test_several_files_get_sacrebleus_paired_bootstrap(rows, tmp_path):
    references = [row["en"] for row in rows[:60]]
    systems = {"base": 3, "better": 4, "same": 3}
    for name, period in systems.items():
        texts = [text if number % period else text.replace("The", "A big") for number, text in enumerate(references)]
        (tmp_path / name).write_text("\n".join(texts))
    (tmp_path / "ref").write_text("\n".join(references))
    paths = [tmp_path / name for name in systems]
    found = json.loads(cli("score", *paths, "--refs", tmp_path / "ref", "--lang", "en", "--json")[1])["systems"]
    table = run(sys.executable, "-m", "sacrebleu", tmp_path / "ref", "-i", *paths[:2], "--paired-bs", "-f", "text")
    better, same = (found[str(path)]["bleu"] for path in paths[1:])
    assert f"± {better['interval']:.1f})" in table and f"p = {better['p_values'][str(paths[0])]:.4f}" in table
    assert same["p_values"] == {str(paths[0]): 1.0}


@pytest.mark.parametrize("seed", range(3))
def test_standings_equal_sacrebleus_paired_test(rows, seed, monkeypatch):
    monkeypatch.setattr("hf_semisup.evaluation.significance._SENTENCES_AT_ONCE", 10)
    generator, texts = random.Random(seed), [row["en"] for row in rows]
    first, second, *sets = (generator.sample(texts, 31 + seed) for _ in range(4))
    found = bootstrap_scores({"first": first, "second": second}, ["first"], list(zip(*sets, strict=True)), "en")[
        "second"
    ]
    metrics = {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}
    _, *columns = PairedTest([("first", first), ("second", second)], metrics, sets, "bs", 1_000)()[1].values()
    for own, (_, expected) in zip(found.values(), columns, strict=True):
        assert (own.score, own.interval) == pytest.approx((expected.score, expected.ci), rel=1e-4)
        assert own.p_values["first"] == pytest.approx(expected.p_value, abs=0.0015)


def test_a_metric_called_sacrebleu_takes_the_place_of_ours(pair, dev, tmp_path, monkeypatch):
    (tmp_path / "sacrebleu").mkdir()
    (tmp_path / "sacrebleu/sacrebleu.py").write_text(STAND_IN)
    monkeypatch.chdir(tmp_path)  # `evaluate.load` looks here before it asks the Hub

    def bleu(metric=None, **options):
        trainer = SemiSupervisedTrainer(pair, config(tmp_path / "out", **options), eval_dataset=dev, metric=metric)
        return trainer.evaluate()["eval_reverse_bleu"]

    ours = bleu()
    assert ours > 1
    assert bleu(evaluate.load("sacrebleu", keep_in_memory=True)) == pytest.approx(1000 + ours)
    args = config(tmp_path / "out", metric="sacrebleu")
    assert SemiSupervisedTrainer(pair, args, eval_dataset=dev).evaluate()["eval_reverse_bleu"] == pytest.approx(
        1000 + ours
    )
