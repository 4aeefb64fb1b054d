# The three rows that carry the paper's claim, trained until validation stalls. Sized for two cores.
data: {source: smoke}
split:
  learn_from: 10
  validate_from: 383
  learn_until: 429
  hold_out: true
  domain_starts: [29, 78]
  horizon: 20
tables: []
budget: {max_steps: 300, rounds: 20, batch_size: 4, learning_rate: 0.01, score_every: 8}
models:
  DyAd+ResNet:
    preset: paper
    options: {widths: [8, 8], encoder_widths: [4, 8, 16], latent: 16}
    seeds: [0, 1, 2]
  ResNet:
    preset: resnet
    options: {widths: [8, 8, 8]}
    seeds: [0, 1, 2]
  No encoder:
    preset: paper
    options: {widths: [8, 8], latent: 16, encoder: none}
    seeds: [0, 1, 2]
  Persistence: {preset: persistence}
