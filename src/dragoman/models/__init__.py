"""Whole networks, their losses, and the folder that stores them."""
