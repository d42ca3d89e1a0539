"""From examples to the tensors of each update."""
