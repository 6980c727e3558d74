"""SentencePiece's compiled normalisation rules: the one part of a normaliser that stock classes load from a file."""

from collections.abc import Iterable

import numpy as np

# The rules are a length, a double-array trie (darts-clone) of the UTF-8 that is replaced, and the replacements.
_ENDS_A_RULE, _LABEL = 1 << 8, 1 << 31 | 0xFF


def _trie(charsmap: bytes | bytearray) -> np.ndarray:
    return np.frombuffer(charsmap, "<u4", int.from_bytes(charsmap[:4], "little") // 4, offset=4)


def _rule(trie: np.ndarray, character: str) -> int | None:
    """The node at which the character's rule ends, if it has one."""
    node = 0
    for byte in character.encode():
        unit = int(trie[node])
        node ^= (unit >> 10 << (8 if unit & 1 << 9 else 0)) ^ byte
        if node >= len(trie) or int(trie[node]) & _LABEL != byte:
            return None
    return node if trie[node] & _ENDS_A_RULE else None


def replaced(charsmap: bytes, characters: Iterable[str]) -> set[str]:
    """Those that the rules drop or turn into others."""
    return {one for one in characters if _rule(_trie(charsmap), one)} if charsmap else set()


def without_rules(charsmap: bytes, characters: Iterable[str]) -> bytes:
    """The same rules, but for letting these characters pass."""
    edited = bytearray(charsmap)
    for character in replaced(charsmap, characters):
        _trie(edited)[_rule(_trie(charsmap), character)] ^= _ENDS_A_RULE
    return bytes(edited)
