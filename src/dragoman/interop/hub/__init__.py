"""Importing models that `transformers` saved."""
