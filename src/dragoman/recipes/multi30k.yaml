# For Multi30k, or some 30,000 short sentence pairs like it: about ten minutes on two CPU cores.
preset: tiny
tokenizer:
  size: 7000
budget:
  epochs: 8
