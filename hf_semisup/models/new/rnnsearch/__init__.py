"""RNNsearch (Bahdanau et al. 2015) as an ordinary transformers model."""
