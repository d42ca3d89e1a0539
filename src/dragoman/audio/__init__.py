"""Decoding audio, finding its pauses, and augmenting it."""
