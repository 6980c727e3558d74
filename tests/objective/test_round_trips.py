"""Which tokens of a latent are scored, and how well."""

from dataclasses import dataclass, replace

import pytest
import torch

from hf_semisup import SemiSupervisedTrainer
from hf_semisup.decoding.latents import Candidate
from hf_semisup.models.direction import Direction
from hf_semisup.objective.routes import routes_for
from tests.tiny import config, lines


@dataclass
class ByLetter:
    """A search that wrote its text letter by letter, as the tokenizer would not."""

    translator: Direction
    text: str

    def candidates(self, sentences, sources):
        letters = [self.translator.tokenizer.convert_tokens_to_ids(one) for one in self.text]
        return [[Candidate(self.text, True, [*letters, *self.translator.end_tokens], -1.5)]]


@pytest.mark.parametrize(
    ("options", "as_searched"), [({}, True), ({"translator_weight": 0.5}, False), ({"method": "autoencoder"}, False)]
)
def test_a_latent_is_tokenised_and_scored_again_only_for_a_translator_that_learns_it(
    pair, rows, corpus, tmp_path, options, as_searched
):
    args = config(tmp_path, copy_guard=False, **options)
    trainer = SemiSupervisedTrainer(pair, args, train_dataset=rows[:8], source_monolingual=corpus / "mono.zh")
    route = routes_for(trainer._run.corpora, trainer.settings, 2, tmp_path, {})["source"]
    route = replace(route, source=ByLetter(route.translator, "the"))
    [trip] = route.fitting_round_trips([rows[0]["zh"]], 100)
    [usual] = route.translator.encode_targets(["the"])
    assert (trip.latents[0].translation[1] != usual) == as_searched
    assert (route.eval_log_probs([trip], 100)[0].item() == -1.5) == as_searched


def test_a_sampled_softmax_moves_the_posterior_far_less_than_no_reconstruction_would(pair, rows, corpus, tmp_path):
    trainer = SemiSupervisedTrainer(pair, config(tmp_path), train_dataset=rows, target_monolingual=corpus / "mono.en")
    route = routes_for(trainer._run.corpora, trainer.settings, 4, tmp_path, {})["target"]
    trips = route.fitting_round_trips(lines(corpus / "mono.en")[:32], 100)
    torch.manual_seed(0)
    (there, exact), (_, sampled) = (route.eval_log_probs(trips, 3_000, tokens) for tokens in (0, 128))
    posteriors = [route.posterior_scores(trips, there, back).softmax(1) for back in (exact, sampled, 0 * exact)]
    by_sampling, by_omitting = ((one - posteriors[0]).abs().sum(1).mean() / 2 for one in posteriors[1:])
    assert 0 < by_sampling < min(0.05, by_omitting / 4)
