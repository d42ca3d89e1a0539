"""One beam search over weighted scorers."""
