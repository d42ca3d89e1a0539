"""From files to batches: readers, tokenizers, the token store and the batch plan."""
