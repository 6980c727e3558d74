"""The parts that the trainer glues together."""
