"""Every optimisation that reaches into a model. `decoding.backends` decides whether it is used."""
