# For Multi30k, or some 30,000 short sentence pairs like it: about ten minutes on two CPU cores.
preset: tiny
tokenizer:
  size: 3900
budget:
  epochs: 10
