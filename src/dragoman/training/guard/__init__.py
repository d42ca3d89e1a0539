"""Finding the cause of a failure in training, and repairing it."""
