"""Publish and resolve model folders. Knows folders, not models."""
