"""The paper's equations, round trips, and the batches and loss of a step."""
