"""Fitting the round trip's weights on dev, for the posterior of training and for decoding."""

from itertools import product

import torch
from torch.nn.utils.rnn import pad_sequence

from hf_semisup.decoding.round_trip import SHARPNESS, RoundTripWeights
from hf_semisup.decoding.translation import Scored
from hf_semisup.evaluation.scores import References, metrics_for, reference_sets

FEWEST_SENTENCES, MOST_SENTENCES = 50, 500

_GRID = [RoundTripWeights(one / 10, other / 5) for one, other in product(range(13), range(-2, 9))]


def fit_weights(lists: list[list[Scored]], references: References, language: str, lowercase: bool) -> RoundTripWeights:
    """Those under whose posterior the lists have the highest expected BLEU, which is less noisy than the best one's."""
    rows = [(row, own) for row, own in zip(lists, references, strict=True) if row]
    if len(rows) < FEWEST_SENTENCES:
        return RoundTripWeights()
    bleu = metrics_for(language, references, lowercase)["bleu"]
    flat = [one for row, _ in rows for one in row]
    texts, sizes = [one.text for one in flat], [len(row) for row, _ in rows]
    counts = bleu._extract_corpus_statistics(texts, reference_sets(texts, [own for row, own in rows for _ in row]))
    statistics = pad_sequence(list(torch.tensor(counts).double().split(sizes)), batch_first=True)
    features = torch.tensor([(one.log_prob, one.reverse_log_prob or 0.0, one.tokens) for one in flat]).double()

    def expected_bleu(weights: RoundTripWeights) -> float:
        scores = pad_sequence(list(weights.score(*features.T).split(sizes)), batch_first=True, padding_value=-torch.inf)
        totals = torch.einsum("sk,skc->c", (SHARPNESS * scores).softmax(1), statistics)
        return bleu._compute_score_from_stats(totals.tolist()).score

    return max([RoundTripWeights(), *_GRID], key=expected_bleu)
