# The language model for `librispeech`, 93M parameters. Add `--set tokenizer.from=THE_RECOGNISER`.
# The shape is SpeechBrain's. Its recipe loads the model ready trained, so the optimiser's settings are ours.
preset: big
model:
  positions: sinusoidal
  norm: post
  qk_norm: false
  activation: gelu
  bias: true
  tie_embeddings: none
  dropout: 0
optimizer:
  name: adamw
  lr: 2.5e-4
batch:
  tokens: 65536
budget:
  epochs: 10
