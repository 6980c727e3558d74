"""The paper's equations, as pure tensor functions."""
