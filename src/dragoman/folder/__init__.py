"""The stored format of a model."""
