"""Every option of ours, declared once. It imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import Any

from hf_semisup.errors import InputError
from hf_semisup.methods import METHODS, ROUND_TRIP

MAX_K = 256
MUON = "muon"
SCALED_ADAMW = "scaled_adamw"
OWN_OPTIMIZERS = (MUON, SCALED_ADAMW)  # which the Trainer does not know
ARCHITECTURES = ("marian", "rnnsearch")
NEW_MODEL_OPTIONS = (
    "architecture",
    "sharing",
    "width",
    "encoder_layers",
    "decoder_layers",
    "vocabulary_size",
    "dropout",
)
LENGTH_OPTIONS = ("max_steps", "num_train_epochs", "time_budget")
SHARING = ("none", "embeddings", "all")


def option(default: Any, text: str, **parsing: Any) -> Any:
    return field(default=default, metadata={"help": text, **parsing})


@dataclass
class SemiSupervisedOptions:
    """What `SemiSupervisedConfig` adds to the Trainer's arguments."""

    method: str = option(ROUND_TRIP, "How to use the monolingual text.", choices=list(METHODS))
    k: int | None = option(
        None,
        f"Latents for each monolingual sentence, up to {MAX_K}. Default: by the method and the models.",
    )
    top_k_share: float | None = option(
        None,
        "The share of the joint steps, at their end, that search k latents, not one. Default: by method and text.",
    )
    posterior_samples: int | None = option(
        None, "Latents drawn from the posterior for the gradient; 0 weighs them all exactly. Default: the method's."
    )
    calibrated_posterior: bool | None = option(
        None, "Weigh the latents with reconstruction and length weights that are fitted on dev. Default: the method's."
    )
    sentence_weighting: float | None = option(
        None, "With k latents, a sentence's weight is up to this far from 1, by its round trip. Default: the method's."
    )
    steps_per_search: int | None = option(
        None, "Steps whose latents are searched at once, which is quicker and a little stale. Default: the method's."
    )
    reuse_latents: bool | None = option(
        None, "When a small text repeats, weigh its k latents again in place of a new search. Default: the method's."
    )
    target_weight: float | None = option(None, "Weight of the target-language text. Default: the method's.")
    source_weight: float | None = option(None, "Weight of the source-language text. Default: the method's.")
    reconstructor_weight: float | None = option(
        None, "Scales the monolingual gradient of the model that rebuilds the sentence. Default: the method's."
    )
    translator_weight: float | None = option(
        None, "Scales the monolingual gradient of the model that proposes the latents. Default: by method and text."
    )
    frozen_translator: bool | None = option(
        None, "Take latents from a snapshot made as the joint steps begin. Default: by method, or if no pairs."
    )
    student_noise: float | None = option(
        None, "Share of the tokens hidden from a model that learns its own latents. Default: the method's."
    )
    copy_guard: bool | None = option(
        None,
        "Give no weight to a latent that copies, loops, changes a number or is in the wrong language. "
        "Default: the method's.",
    )
    backoff: str = option(
        "none",
        "What the translator reads for a word that the parallel text lacks: none, lemma, stem, or a function of the "
        "word and its language, as module:name.",
    )
    latent_search: str = option(
        "beam", "Find latents by beam search, or by sampling each token from the top 10.", choices=["beam", "sample"]
    )
    latent_store: str | None = option(
        None, "Folder for a frozen translator and its latents, which runs can share. Default: OUTPUT_DIR/latents."
    )
    synthetic_tag: str | None = option(
        None, "Text put before every machine-made input. Default: the method's, or none without parallel text."
    )
    synthetic_weight: float = option(1.0, "Weight of the synthetic pairs that you bring.")
    synthetic_side: str = option(
        "source",
        "The machine-made side of those pairs: source trains the forward model, target the reverse model.",
        choices=["source", "target", "both"],
    )
    max_oov_ratio: float | None = option(
        None, "Keep a monolingual sentence only if the parallel text lacks at most this share of its words."
    )
    max_sentence_tokens: int = option(256, "Longer training sentences are skipped and counted.")
    supervised_steps: int | None = option(
        None, "Steps on parallel text alone before the joint ones. Default: by the text; a third to half if new."
    )
    closing_share: float | None = option(
        None, "The share of the steps, at the run's end, on parallel text alone. Default: the method's."
    )
    time_budget: float | None = option(
        None, "Minutes of training steps, in place of max_steps. Evaluation and saving come on top."
    )
    monolingual_batch_size: int | None = option(
        None, "Sentences for each device from each monolingual corpus. Default: three times the pairs, or twice if new."
    )
    batch_tokens: int | None = option(None, "Tokens for each device from each corpus, in place of a sentence count.")
    slice_tokens: int | None = option(
        None, "Tokens in one forward and backward pass. It sets the memory used, not the result. Default: by hardware."
    )
    sampled_softmax: int | None = option(
        None, "Wrong tokens that a pass draws for its softmax; 0 takes all. Default: 768 for new models on a CPU."
    )
    word_dropout: float | None = option(
        None,
        "Share of the parallel tokens hidden from the models. Default: 0, or 0.1 in long runs of new models.",
    )
    subword_dropout: float | None = option(
        None,
        "Chance that a token of a parallel source is split in two. Default: 0, or 0.1 in long runs of new models.",
    )
    augmented_share: float | None = option(
        None,
        "Share of the pairs that also give a variant: joined, in capitals, or with a new number. "
        "Default: 0, or 0.1 in long runs of new models.",
    )
    extend_vocabulary: str | None = option(
        None,
        "What a pretrained tokenizer may gain from the training text. subwords includes characters. Default: subwords.",
        choices=["subwords", "characters", "none"],
    )
    trim_vocabulary: bool = option(False, "Drop the tokens of a pretrained model that neither language needs.")
    lora_rank: int | None = option(None, "Train LoRA adapters of this rank in place of all the weights.")
    lora_alpha: int | None = option(None, "LoRA's scale. Default: twice the rank.")
    shard_optimizer: bool = option(False, "Divide the optimiser's state among the processes. The result is the same.")
    collapse_ratio: float = option(
        0.5, "Stop when a direction's dev BLEU is below this share of its best twice running. 0 never stops."
    )
    round_trip_beams: int | None = option(
        None, "Most beams that dev may choose for round-trip decoding; 0 turns it off. Default: by models and hardware."
    )
    metric: str | None = option(None, "An `evaluate` metric to load by name, and to score beside BLEU and chrF.")
    lowercase: bool = option(False, "Ignore letter case in BLEU and chrF.")
    fast_path: bool = option(True, "Score and search with our faster code. On a CPU, its latents are approximate.")
    dry_run: bool = option(False, "Print the settings, the text that is kept and the time needed. Write nothing.")
    hub_dir: str | None = option(None, "A local hub folder to publish to, in place of the Hugging Face Hub.")


@dataclass(frozen=True)
class RunOptions:
    """The files and models of a run."""

    source_lang: str | None = option(None, "Code of the source language, such as zh.")
    target_lang: str | None = option(None, "Code of the target language, such as en.")
    data: str | None = option(None, "A folder with train.*, dev.*, test.* and mono.*, in place of the next five.")
    train: str | None = option(None, "Parallel text: DIR/train for DIR/train.zh and .en, a file, a glob or a dataset.")
    dev: list[str] | None = option(None, "Pairs on which to choose the best weights. Of several, the first decides.")
    test: str | None = option(None, "Pairs to report scores on. Nothing is chosen by them.")
    target_monolingual: str | None = option(None, "Target-language sentences: a file, a glob or a dataset.")
    source_monolingual: str | None = option(None, "Source-language sentences, likewise.")
    synthetic: str | None = option(None, "Synthetic pairs that you made elsewhere.")
    encoding: str = option("utf-8", "Encoding of all the text files.")
    filter_text: bool = option(True, "Split raw text and drop noise. false takes the text as it is, unchecked.")
    forward_model: str | None = option(
        None,
        "Folder or Hub name of a source-to-target model. Default: the reverse model where it can serve, or a new one.",
    )
    reverse_model: str | None = option(None, "The same for the target-to-source model.")
    forward_prefix: str | None = option(None, "Text before each input of the forward model, as T5 needs.")
    reverse_prefix: str | None = option(None, "Text before each input of the reverse model.")
    related_source_lang: str | None = option(
        None, "If a multilingual model lacks the source language: one that it has, from which the new token starts."
    )
    related_target_lang: str | None = option(None, "The same for the target language.")
    trust_remote_code: bool = option(False, "Run code that comes with the models.")
    architecture: str | None = option(None, "Of new models. Default: marian.", choices=ARCHITECTURES)
    sharing: str | None = option(
        None, "What new models have in common; all is one model. Default: all.", choices=SHARING
    )
    width: int | None = option(None, "Width of new models. Default: by data and hardware, as are the next four.")
    encoder_layers: int | None = option(None, "Encoder layers of new models.")
    decoder_layers: int | None = option(None, "Decoder layers of new models.")
    vocabulary_size: int | None = option(None, "Most tokens in a new tokenizer.")
    dropout: float | None = option(None, "Dropout of new models.")

    @property
    def new_model_options(self) -> dict[str, Any]:
        """Those that are set, as arguments of `TranslationPair.from_scratch`."""
        return {name: value for name in NEW_MODEL_OPTIONS if (value := getattr(self, name)) is not None}

    @property
    def languages(self) -> tuple[str, str]:
        if not (self.source_lang and self.target_lang):
            raise InputError("Give the two languages, as in --source_lang zh --target_lang en.")
        return self.source_lang, self.target_lang
