"""Sentence pairs and plain text."""
