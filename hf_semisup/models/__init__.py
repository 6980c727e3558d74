"""A model with its tokenizer and languages, and what can be done to one."""
