"""A new subword tokenizer that loses no character."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import chain, starmap

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

EOS, UNKNOWN, PAD = "</s>", "<unk>", "<pad>"
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
RESERVED_TOKENS = len(_BYTES) + 3

# Spaces stay spaces inside tokens: a stand-in such as U+2581 would turn that character into a space.
_PIECE = r"\p{Han}+| ?[\p{L}\p{M}&&[^\p{Han}]]+| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]|\s"
# A line in capitals becomes a mark and the usual tokens, since small text has too few capitals to learn them from.
_CAPITALS = "\ufdd0"  # a noncharacter
_LINE_IN_CAPITALS = r"\A (?=[^\p{Ll}\p{Lo}]*\z)(?=(?:\P{Lu}*\p{Lu}){4})"


def _case_rules(alphabet: list[str], folds: bool) -> list[tuple[Regex, str]]:
    """Replacements that lower, or raise again, the letters of a line that starts with the mark."""
    letters = [(one.upper(), one) for one in alphabet if one != one.upper() and one.upper().lower() == one]
    pairs = letters if folds else [pair[::-1] for pair in letters]
    # With \G in front, a rule gives up on any other line at once, and does not try each of its characters.
    return [(Regex(rf"\G(?:\A{_CAPITALS}|(?!\A))[^{old}]*\K{old}"), new) for old, new in pairs]


def _untrained(model: models.BPE, alphabet: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(model)
    # A leading space makes a first word the same token as elsewhere. Chinese has no use for it.
    rules = [(Regex(r"\A (?=\p{Han})"), ""), (Regex(_LINE_IN_CAPITALS), f"{_CAPITALS} "), *_case_rules(alphabet, True)]
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(" "), *starmap(normalizers.Replace, rules)])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_PIECE), "isolated")
    cases = starmap(decoders.Replace, [*_case_rules(alphabet, False), (Regex(rf"\A{_CAPITALS}(?= )"), "")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteFallback(), decoders.Fuse(), *cases, decoders.Strip(" ", left=1)]
    )
    return tokenizer


def train_tokenizer(sentences: Iterable[str], vocabulary_size: int, max_tokens: int) -> PreTrainedTokenizerFast:
    """Byte-pair encoding over characters. A character outside the vocabulary is spelled in bytes."""
    learned_size = vocabulary_size - RESERVED_TOKENS
    sentences = list(sentences)
    alphabet = [_CAPITALS, *_commonest_characters(sentences, learned_size * 2 // 3 - 1)]
    learner = _untrained(models.BPE(), [])
    learner.train_from_iterator(
        sentences,
        trainers.BpeTrainer(
            vocab_size=learned_size,
            min_frequency=2,
            initial_alphabet=alphabet,
            limit_alphabet=len(alphabet),
            show_progress=False,
        ),
    )
    learned = json.loads(learner.to_str())["model"]
    # Padding comes last, where converters of Marian models look for it.
    tokens = [EOS, UNKNOWN, *_BYTES, *sorted(learned["vocab"], key=learned["vocab"].get), PAD]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = _untrained(models.BPE(vocabulary, merges, unk_token=UNKNOWN, byte_fallback=True), alphabet)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"$A {EOS}", special_tokens=[(EOS, 0)])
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


def is_made_here(tokenizer: PreTrainedTokenizerBase) -> bool:
    """No published family has both tokens for bytes and a plain space."""
    tokens = [" ", _BYTES[0]]
    return tokenizer.is_fast and None not in map(tokenizer.backend_tokenizer.token_to_id, tokens)


def _commonest_characters(sentences: list[str], limit: int) -> list[str]:
    # Chosen here because the trainer breaks ties in hash order, which would differ between ranks and runs.
    counts = Counter(chain(" ", *sentences))
    return [character for character, _ in counts.most_common(limit)]
