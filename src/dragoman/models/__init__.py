"""Whole networks, and their losses."""
