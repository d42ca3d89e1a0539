# Conformer large, 109M parameters, with the settings of SpeechBrain's LibriSpeech recipe of March 2023.
# Decode it with `--lm` and a model trained by `librispeech-lm`.
preset: big
tokenizer:
  type: unigram
  size: 5000
features:
  sample_rate: 16000
  mels: 80
  window_ms: 25
  hop_ms: 10
augment:
  speeds: [0.95, 1, 1.05]
  gain_db: 0
  concatenation: 0
  time_warp: 5
  frequency_masks: 2
  frequency_mask_bins: 30
  time_masks: 2
  time_mask_frames: 40
  warmup_steps: 0
model:
  front_channels: [64, 32]
  conv_kernel: 31
  positions: xl
  decoder_positions: sinusoidal
  cross_positions: false
  norm: pre
  qk_norm: false
  activation: gelu
  bias: true
  tie_embeddings: none
  dropout: 0.1
  attention_dropout: 0.1
  activation_dropout: 0.1
loss:
  ctc_weight: 0.3
  label_smoothing: 0
  prior_steps: 0
optimizer:
  name: adamw
  lr: 5e-4
  betas: [0.9, 0.98]
  eps: 1e-9
  weight_decay: 0
  clip_norm: 5
schedule:
  name: noam
  warmup_steps: 25000
batch:
  seconds: 900 # raise it to accumulate
  micro_seconds: 900
  micro_examples: 128
  sort: buckets
budget:
  epochs: 110
validation:
  every_epochs: 1
  metric: accuracy
  patience: 0
  beam: 10
  beam_every: 10
checkpoint:
  average: 10
  average_of: best
search:
  beam: 66
  ctc_weight: 0.4
  lm_weight: 0.6
  temperature: 1.15
  length_penalty: 1
  min_length_ratio: 0
  max_length_ratio: 1
