# transnets train --config best.yaml --run.dir NEW_FOLDER
recipe: default
seed: 0
data:
  source: null
  columns:
    user: null
    item: null
    rating: null
    text: null
    time: null
  scale: null
  anonymous: []
  encoding: utf-8
  separator: null
  quoted: null
  date_format: null
  skip_bad_lines: false
  corpus: corpus
  name: null
  seed: 0
  split: random
  core: 1
  vocabulary: 50000
  dimensions: 8
  vector_tokens: 48000000
model:
  name: transnet
  biases: null
  word_layer: null
  filters: 12
  window: 3
  latent: 12
  layers: 7
  factors: 8
  dropout: 0.4064434680438877
  document_tokens: 40
  id_spread: null
  penalty: 1.0
  joint_loss: false
  target_steps: 0
  shared_encoder: false
  transform_dropout: true
train:
  workers: 1
  device: auto
  batch_size: 50
  learning_rate: 0.002071534421823001
  batch_scale: 1
  loss: null
  precision: fast
  max_epochs: 100
  patience: 5
  max_steps: 20
  validate_every: 1000
  checkpoint_every: 1000
run:
  dir: null
