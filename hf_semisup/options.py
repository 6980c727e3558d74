"""Every option of ours, declared once. It imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_semisup.methods import DEFAULT_METHOD, METHODS

# None until the method or the run fills it in, so code that reads the option later need not check.
if TYPE_CHECKING:
    Open: TypeAlias = Any
else:
    Open = None

MAX_K = 256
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

    method: str = option(DEFAULT_METHOD, "How to use the monolingual text.", choices=list(METHODS))
    k: int | Open = option(None, f"Latents for each monolingual sentence, up to {MAX_K}. Default: the method's.")
    top_k_share: float | Open = option(
        None,
        "The share of the joint steps, at their end, that search k latents; the others search one. "
        "Default: 1, or 0 for untrained models with the default method and k.",
    )
    posterior_samples: int | Open = option(
        None, "Latents drawn from the posterior for the gradient; 0 weighs them all exactly. Default: the method's."
    )
    target_weight: float | Open = option(None, "Weight of the target-language text. Default: the method's.")
    source_weight: float | Open = option(None, "Weight of the source-language text. Default: the method's.")
    reconstructor_weight: float | Open = option(
        None, "Scales the monolingual gradient of the model that rebuilds the sentence. Default: the method's."
    )
    translator_weight: float | Open = option(
        None, "Scales the monolingual gradient of the model that proposes the latents. Default: the method's."
    )
    frozen_translator: bool | Open = option(
        None, "Take latents from a snapshot made when the joint steps begin. Default: the method's."
    )
    copy_guard: bool | Open = option(
        None, "Give no weight to a latent that copies its sentence or is in the wrong language. Default: the method's."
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
    ramp_steps: float = option(
        0.0, "Joint steps over which the monolingual weights rise from 0. Below 1, a share of the joint steps."
    )
    synthetic_tag: str = option("", "Text put before every machine-made input, such as <bt>.")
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
        None, "Steps on parallel text alone before the joint ones. Default: 0, or half of the run if untrained."
    )
    time_budget: float | None = option(
        None, "Minutes of training steps, in place of max_steps. Evaluation and saving come on top."
    )
    monolingual_batch_size: int | None = option(
        None, "Sentences for each device from each monolingual corpus. Default: as a parallel batch that you set."
    )
    batch_tokens: int | None = option(None, "Tokens for each device from each corpus, in place of a sentence count.")
    slice_tokens: int | Open = option(
        None, "Tokens in one forward and backward pass. It sets the memory used, not the result. Default: by hardware."
    )
    sampled_softmax: int | Open = option(
        None, "Wrong tokens that a pass draws for its softmax; 0 takes all. Default: 768 for new models on a CPU."
    )
    word_dropout: float | Open = option(
        None,
        "Share of the parallel tokens hidden from the models. Default: 0, or 0.1 in long runs of new models.",
    )
    subword_dropout: float | Open = option(
        None,
        "Chance that a token of a parallel source is split in two. Default: 0, or 0.1 in long runs of new models.",
    )
    lora_rank: int | None = option(None, "Train LoRA adapters of this rank in place of all the weights.")
    lora_alpha: int | None = option(None, "LoRA's scale. Default: twice the rank.")
    collapse_ratio: float = option(
        0.5, "Stop when a direction's dev BLEU is below this share of its best twice running. 0 never stops."
    )
    metric: str | None = option(
        None, "An `evaluate` metric to load by name, such as sacrebleu. Default: our copy of it."
    )
    lowercase: bool = option(False, "Ignore letter case in BLEU and chrF.")
    hub_dir: str | None = option(None, "A local hub folder to publish to, in place of the Hugging Face Hub.")


@dataclass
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
    forward_model: str | None = option(None, "Folder or Hub name of a source-to-target model. Default: a new one.")
    reverse_model: str | None = option(None, "Folder or Hub name of a target-to-source model. Default: a new one.")
    forward_prefix: str | None = option(None, "Text before each input of the forward model, as T5 needs.")
    reverse_prefix: str | None = option(None, "Text before each input of the reverse model.")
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
