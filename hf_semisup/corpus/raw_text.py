"""From crawls and documents to distinct sentences, in bounded memory."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from hashlib import blake2b
from itertools import chain
from tempfile import TemporaryFile

from hf_semisup.corpus.cleaning import LineCounts
from hf_semisup.corpus.lines import tidy
from hf_semisup.corpus.normalising import has_words, normalise, unescape
from hf_semisup.corpus.segmenting import split_sentences

SENTENCES_IN_MEMORY = 32_768

_BUCKETS = 64
_HTML_NAMES = "a|b|i|u|p|br|hr|em|strong|span|div|li|ul|ol|h[1-6]|td|th|tr|table|title|head|body|html|sub|sup|small"
_BLOCK_TAG = re.compile(r"</?(?:p|br|hr|div|li|h[1-6]|td|th|tr|title)\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(rf"</[\w:]+>|<[\w:]+\s[^<>=]*=[^<>]*>|<(?:{_HTML_NAMES})\s*/?>|<[!?][^<>]*>", re.IGNORECASE)
_CODE = re.compile(
    r"<(?:script|style)\b|\{[^{}:=]*[:=][^{}]*\}|\)\s*\{|[;{]\s*\}|\w\([^()]*\);$|\s[|»]\s[^|»«]{1,40}\s[|»]\s"
)
_MAY_BE_MARKUP = re.compile("[<{}|»]|\\);$")


def raw_sentences(lines: Iterable[str], language: str, counts: LineCounts) -> Iterator[str]:
    """Each line's sentences, without tags. Code, menus and what has no words are dropped."""
    for line in lines:
        blocks = [text := unescape(line)]
        if _MAY_BE_MARKUP.search(text):
            blocks = [] if _CODE.search(text) else [_TAG.sub("", block) for block in _BLOCK_TAG.split(text)]
            if not (blocks := list(filter(str.strip, blocks))):
                counts.drop("markup", line)
        for block in blocks:
            for sentence in split_sentences(normalise(tidy(block)), language):
                if not sentence or has_words(sentence):
                    yield sentence
                else:
                    counts.drop("no words", sentence)


def distinct(sentences: Iterable[str], counts: LineCounts, depth: int = 0) -> Iterator[str]:
    """Each once. More than fit in memory are sorted into files by their hashes, which also shuffles them."""
    seen: dict[str, None] = {}
    sentences = iter(sentences)
    for sentence in sentences:
        if sentence in seen:
            counts.drop("duplicate", sentence)
        seen[sentence] = None
        if len(seen) > SENTENCES_IN_MEMORY:
            break
    else:
        yield from seen
        return
    with ExitStack() as stack:
        buckets = [stack.enter_context(TemporaryFile()) for _ in range(_BUCKETS)]
        for line in (f"{sentence}\n".encode() for sentence in chain(seen, sentences)):
            buckets[blake2b(line, digest_size=16).digest()[depth] % _BUCKETS].write(line)
        seen.clear()
        for bucket in buckets:
            bucket.seek(0)
            yield from distinct((line[:-1].decode() for line in bucket), counts, depth + 1)
            bucket.close()
