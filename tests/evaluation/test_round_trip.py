"""The weights of the round trip: fitted on dev, used in training, stored, and used in decoding."""

import json
import random

import pytest
import sacrebleu

from hf_semisup import SemiSupervisedTrainer, TranslationPair
from hf_semisup.decoding.translation import Scored
from hf_semisup.evaluation.calibration import fit_weights
from tests.tiny import Stock, config, lines


@pytest.mark.parametrize("is_informative", [True, False])
def test_the_fit_trusts_the_reconstruction_only_where_it_tells_good_from_bad(is_informative):
    generator, good, bad = random.Random(0), "the cat sat on the mat", "a dog ran to the park"
    lists = []
    for _ in range(100):
        clear, noise = (0.0, -6.0), (generator.gauss(0, 1), generator.gauss(0, 1))
        forward, reverse = (noise, clear) if is_informative else ((0, -0.5), [one * 5 for one in noise])
        lists.append([Scored(text, 0, *own) for text, *own in zip((good, bad), forward, (6, 6), reverse, strict=True)])
    found = fit_weights(lists, [[good]] * 100, "en", False).reconstruction
    assert found >= 1 if is_informative else found <= 0.1


def test_a_run_fits_and_stores_the_weights_with_which_both_interfaces_decode(
    pair, rows, corpus, tmp_path, translated, capsysbinary
):
    args = config(tmp_path, max_steps=10, closing_share=0, per_device_train_batch_size=1, eval_strategy="no")
    held_out = {"eval_dataset": rows[100:160], "test_dataset": rows[160:190]}
    trainer = SemiSupervisedTrainer(
        pair, args, train_dataset=rows[:8], source_monolingual=corpus / "mono.zh", **held_out
    )
    trainer.train()
    capsysbinary.readouterr()
    [fit] = trainer.results["train"]["calibrations"]
    assert fit["step"] == 0 and fit["source"] != {"reconstruction": 0.4, "length": 0.2}

    saved, results = TranslationPair.from_pretrained(tmp_path), json.loads((tmp_path / "results.json").read_text())
    chosen, sources = results["round_trip"]["zh-en"]["weights"], [row["zh"] for row in rows[160:190]]
    scored = lines(tmp_path / "translations/test.zh-en.round-trip.txt")
    plain = lines(tmp_path / "translations/test.zh-en.txt")
    assert translated("\n".join(sources), model=tmp_path) == scored != plain
    assert translated("\n".join(sources), "--round_trip", "false", model=tmp_path) == plain
    bleu = sacrebleu.corpus_bleu(scored, [[row["en"] for row in rows[160:190]]]).score
    assert results["round_trip"]["zh-en"]["test"]["bleu"] == pytest.approx(bleu)
    assert "round trip" in (tmp_path / "report.html").read_text()

    forward, reverse = (Stock(one.model, one.tokenizer) for one in saved.directions.values())
    for source, first, second in zip(sources, plain, scored, strict=True):
        if first != second:
            (there, tokens), (back, _) = (
                forward.score([source] * 2, [first, second]),
                reverse.score([first, second], [source] * 2),
            )
            totals = there + chosen["reconstruction"] * back + chosen["length"] * tokens
            assert totals[1] > totals[0]
