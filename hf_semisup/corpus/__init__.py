"""Read, check, filter, stream and batch text. Knows no model."""
