"""Publish and resolve model folders, and write their cards. Knows folders, not models."""
