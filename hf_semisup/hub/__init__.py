"""Local and remote publishing, and model cards."""
