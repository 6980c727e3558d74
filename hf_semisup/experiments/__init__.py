"""Whole runs, from files to results."""
