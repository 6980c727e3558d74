"""New models, their tokenizer and their optimiser."""
