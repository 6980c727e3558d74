"""Scoring, search, latents, translation and reranking, on the stock or the fast backend."""
