# For Multi30k as Wu et al. (2021) lower-cased, tokenised and split it: within an hour on a CPU.
preset: tiny
tokenizer:
  shared: false # a quarter fewer rows in the output layer
model:
  dropout: 0.25
  token_dropout: 0.1
batch:
  tokens: 2048
budget:
  epochs: 40
search:
  length_penalty: 1.5
