import pytest

from hf_semisup import SemiSupervisedTrainer
from hf_semisup.corpus.held_out import HeldOutSet
from hf_semisup.corpus.monolingual import Cleaning, MonolingualText
from hf_semisup.evaluation.coverage import UnseenForms
from tests.tiny import config


def test_coverage_counts_occurrences_in_their_own_sentence():
    sets = {"dev": HeldOutSet({"cs": [["Vidím kočku a kočku."], ["Vidím psa."], ["Mám Rybu"]]})}
    monolingual = MonolingualText(
        ["Kočku, prosím!", "vidím PSA"], "text", None, Cleaning({"vidímpsa"})
    )  # the second line is a leak
    unseen = UnseenForms.of_sets(sets, "cs", {"vidím", "a", "mám"}, monolingual)["dev"]
    found = unseen.coverage(["Vidím KOČKU a psa.", "Vidím psa psa.", "Mám xyz"])
    assert found == {"unseen": 4, "in_monolingual": 0.5, "produced": 5, "right": 2, "precision": 0.4, "recall": 0.5}
    nothing = UnseenForms.of_sets(sets, "cs", {"vidím"}, None)["dev"].coverage(["Vidím.", "", ""])
    assert (nothing["in_monolingual"], nothing["precision"], nothing["recall"]) == (None, None, 0)


def test_a_run_reports_its_coverage(pair, rows, tmp_path, capsys):
    dev = [{"zh": "国王", "en": "The zebra, the yak and"}]
    data = {"train_dataset": rows, "eval_dataset": dev, "target_monolingual": ["A zebra."]}
    trainer = SemiSupervisedTrainer(pair, config(tmp_path, max_steps=1, per_device_train_batch_size=1), **data)
    trainer.train()
    found = trainer.results["coverage"]["dev"]
    assert (found["zh-en"]["unseen"], found["en-zh"]["unseen"]) == (3, 0)
    assert found["zh-en"]["in_monolingual"] == pytest.approx(1 / 3)
    assert "33.3%" in capsys.readouterr().out and "33.3%" in (tmp_path / "report.html").read_text(encoding="utf-8")
