"""A new subword tokenizer that loses no character."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

EOS, UNKNOWN, PAD = "</s>", "<unk>", "<pad>"
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
RESERVED_TOKENS = len(_BYTES) + 3

# Spaces stay spaces inside tokens: a stand-in such as U+2581 would turn that character into a space.
_PIECE = r"\p{Han}+| ?[\p{L}\p{M}&&[^\p{Han}]]+| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]|\s"


def _untrained(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    # A leading space makes a first word the same token as elsewhere. Chinese has no use for it.
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(" "), normalizers.Replace(Regex(r"\A (?=\p{Han})"), "")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_PIECE), "isolated")
    return tokenizer


def train_tokenizer(sentences: Iterable[str], vocabulary_size: int, max_tokens: int) -> PreTrainedTokenizerFast:
    """Byte-pair encoding over characters. A character outside the vocabulary is spelled in bytes."""
    learned_size = vocabulary_size - RESERVED_TOKENS
    learner = _untrained(models.BPE())
    sentences = list(sentences)
    learner.train_from_iterator(
        sentences,
        trainers.BpeTrainer(
            vocab_size=learned_size,
            min_frequency=2,
            initial_alphabet=(alphabet := _commonest_characters(sentences, learned_size * 2 // 3)),
            limit_alphabet=len(alphabet),
            show_progress=False,
        ),
    )
    learned = json.loads(learner.to_str())["model"]
    # Padding comes last, where converters of Marian models look for it.
    tokens = [EOS, UNKNOWN, *_BYTES, *sorted(learned["vocab"], key=learned["vocab"].get), PAD]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = _untrained(models.BPE(vocabulary, merges, unk_token=UNKNOWN, byte_fallback=True))
    tokenizer.post_processor = processors.TemplateProcessing(single=f"$A {EOS}", special_tokens=[(EOS, 0)])
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=EOS,
        unk_token=UNKNOWN,
        pad_token=PAD,
        model_max_length=max_tokens,
        model_input_names=["input_ids", "attention_mask"],
        split_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )


def _commonest_characters(sentences: list[str], limit: int) -> list[str]:
    # Chosen here because the trainer breaks ties in hash order, which would differ between ranks and runs.
    counts = Counter(chain(" ", *sentences))
    return [character for character, _ in counts.most_common(limit)]
