"""Synthetic corpora for the recipes' offline demos. Scores on them say nothing about real text."""
