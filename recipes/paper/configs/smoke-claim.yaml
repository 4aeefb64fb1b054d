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
budget: {max_steps: 600, rounds: 12, learning_rate: 0.003, score_every: 2}
models:
  DyAd+ResNet:
    preset: paper
    options: {widths: [16, 16, 16, 16], encoder_widths: [8, 16, 32, 64], latent: 32}
    seeds: [0, 1, 2]
    diagnose: true
  ResNet:
    preset: resnet
    options: {widths: [16, 16, 16, 16, 16]}
    seeds: [0, 1, 2]
  No encoder:
    preset: paper
    options: {widths: [16, 16, 16, 16], latent: 32, encoder: none}
    seeds: [0, 1, 2]
  Persistence: {preset: persistence}
