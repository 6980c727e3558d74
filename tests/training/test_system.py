"""Whole runs that must learn. The text is the toy grammar's, so the margins say nothing about real text."""

from hf_semisup import SemiSupervisedTrainer, TrainingText, TranslationPair
from hf_semisup.experiments.demo.zh_en import CHINESE_ENGLISH
from tests.tiny import config


def test_monolingual_text_beats_supervised_training_at_equal_steps(tmp_path):
    CHINESE_ENGLISH.write_corpus(tmp_path, {"train": 80, "test": 100, "mono.zh": 1_000, "mono.en": 1_000})
    text = TrainingText(
        "zh", "en", tmp_path / "train", None, *(tmp_path / name for name in ("test", "mono.en", "mono.zh"))
    )
    usual = {"per_device_train_batch_size": 16, "optim": "muon", "word_dropout": 0.1, "label_smoothing_factor": 0.1}
    usual |= {"subword_dropout": 0, "generation_num_beams": 1, "generation_max_length": 24, "seed": 1}

    def bleu(pair, name, **options):
        trainer = SemiSupervisedTrainer(pair, config(tmp_path / name, **usual, **options), train_dataset=text)
        trainer.train()
        return [scores["bleu"] for scores in trainer.results["after"]["test"].values()]

    size = {"width": 32, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}
    bleu(
        TranslationPair.from_scratch(text, "zh", "en", seed=1, **size),
        "start",
        method="supervised",
        max_steps=250,
        learning_rate=0.02,
    )
    baseline, *others = (
        bleu(
            TranslationPair.from_pretrained(tmp_path / "start"), method, method=method, max_steps=40, learning_rate=0.01
        )
        for method in ("supervised", "round-trip", "autoencoder")
    )
    for scores in others:
        assert all(ours > theirs + 4 for ours, theirs in zip(scores, baseline, strict=True)), (scores, baseline)
