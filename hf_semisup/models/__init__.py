"""The two directions, their pair, and new models."""
