"""The autoencoder of Cheng et al. 2016. A sentence y has latents x_1..x_k, and

    joint[y, j] = log P(x_j | y) + log P(y | x_j)

is -inf for a latent that does not count. Every array here is [sentences, k] unless it says otherwise.
"""

import torch
from torch import Tensor


def autoencoder_loss(joint: Tensor) -> Tensor:
    """A(y) = -log sum_j P(x_j | y) P(y | x_j), as [sentences]. It is 0 for a sentence with no latent."""
    return -joint.logsumexp(1).masked_fill(joint.isneginf().all(1), 0)


def posterior(joint: Tensor) -> Tensor:
    """w_j = P(x_j | y) P(y | x_j) / sum_i P(x_i | y) P(y | x_i), held constant.

    The gradient of A(y) is that of `weighted_loss(w, joint)`.
    """
    return joint.detach().softmax(1).masked_fill(joint.isneginf(), 0)


def weighted_loss(weights: Tensor, log_probs: Tensor) -> Tensor:
    """-sum w log P over arrays of any one shape."""
    return -(weights * log_probs).sum()


def sampled_weights(weights: Tensor, uniforms: Tensor) -> Tensor:
    """count / m for each latent, after m draws from the posterior. `uniforms` is [sentences, m], in [0, 1)."""
    bounds = weights.double().cumsum(1)
    below = (uniforms[:, None, :] * bounds[:, -1:, None] < bounds[:, :, None]).sum(2)
    return torch.diff(below, dim=1, prepend=torch.zeros_like(below[:, :1])).to(weights.dtype) / uniforms.shape[1]


def effective_sample_size(weights: Tensor) -> Tensor:
    """1 / sum_j w_j^2, as [sentences]: from 1 when one latent has all the weight to k when all are equal."""
    squares = weights.square().sum(1)
    return squares.reciprocal().masked_fill(squares == 0, 0)
