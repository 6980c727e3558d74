import random
from collections import Counter, defaultdict

import pytest
import torch

from hf_semisup import TranslationPair
from hf_semisup.models.new.word_vectors import expected_links, word_vectors


def random_pairs(generator, count, vocabulary):
    def sentence():
        return generator.choices(range(vocabulary), k=generator.randint(1, 6))

    return [(sentence(), sentence()) for _ in range(count)]


def test_links_are_those_of_ibm_model_1_in_plain_loops():
    pairs, chances = random_pairs(random.Random(0), 30, 9), defaultdict(lambda: 1.0)
    for _ in range(5):
        counts, totals = Counter(), Counter()
        for source, target in pairs:
            for given in target:
                for giver in source:
                    share = chances[giver, given] / sum(chances[other, given] for other in source)
                    counts[giver, given] += share
                    totals[giver] += share
        chances = {key: count / (totals[key[0]] + 1) for key, count in counts.items()}
    expected = torch.tensor([[counts[giver, given] for given in range(9)] for giver in range(9)], dtype=torch.float32)
    torch.testing.assert_close(expected_links(pairs, 9).to_dense(), expected)


@pytest.mark.parametrize("seed", range(12))
def test_any_text_gives_distinct_vectors_of_unit_length(seed):
    generator = random.Random(seed)
    pairs, width = random_pairs(generator, generator.choice([1, 2, 40]), generator.choice([1, 3, 30])), 8 << seed % 4
    vectors = word_vectors(pairs, [], 40, width)
    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(40))
    assert len(vectors.unique(dim=0)) == 40


def test_a_new_model_starts_with_words_beside_their_translations(rows):
    direction = TranslationPair.from_scratch(rows, "zh", "en", vocabulary_size=600).directions["forward"]
    table = direction.model.get_input_embeddings().weight
    chinese, english = ["老师", "医生", "司机", "厨师", "国王"], ["teacher", "doctor", "driver", "cook", "king"]
    first, second = (table[[row[0] for row in direction.encode_sources(side)]] for side in (chinese, english))
    assert (first @ second.T).argmax(1).tolist() == list(range(5))
