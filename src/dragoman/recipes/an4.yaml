# For AN4, or under an hour of short utterances like it: about a quarter of an hour on two CPU cores.
preset: tiny
tokenizer:
  type: characters
budget:
  epochs: 60
