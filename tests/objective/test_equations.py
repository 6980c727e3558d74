import math

import pytest
import torch

from hf_semisup.objective.equations import autoencoder_loss, effective_sample_size, posterior, sampled_weights


def test_tiny_probabilities_and_sentences_without_latents_stay_finite():
    joint = torch.tensor([[-300.0, -310.0, -math.inf], [-math.inf] * 3])
    first = 1 / (1 + math.exp(-10))
    torch.testing.assert_close(posterior(joint), torch.tensor([[first, 1 - first, 0], [0, 0, 0]]))
    assert autoencoder_loss(joint).tolist() == pytest.approx([300 + math.log(first), 0])
    assert effective_sample_size(torch.tensor([[0.5, 0.5, 0], [0, 0, 0]])).tolist() == [2, 0]


@pytest.mark.parametrize("seed", range(5))
def test_the_mean_of_single_draws_is_the_posterior(seed):
    generator = torch.Generator().manual_seed(seed)
    joint = 3 * torch.randn(1, 6, generator=generator)
    joint[0, seed] = -math.inf
    weights = posterior(joint)
    evenly = (torch.arange(10_000, dtype=torch.float64)[:, None]) / 10_000
    draws = sampled_weights(weights.expand(10_000, -1), evenly)
    assert draws.amax(1).eq(1).all() and draws.sum(1).eq(1).all() and not draws[:, seed].any()
    torch.testing.assert_close(draws.mean(0), weights[0], atol=2e-4, rtol=0)
