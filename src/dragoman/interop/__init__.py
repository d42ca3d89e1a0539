"""Models from other toolkits, and for them."""
