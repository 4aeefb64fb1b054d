# The paper's turbulent flows. Tiles 3, 8, 13, 18 and 23 are held out.
data: {source: smoke}
split:
  learn_from: 10
  validate_from: 383
  learn_until: 429
  hold_out: true
  domain_starts: [29, 78]
  horizon: 20
tables: [1, 2, 4, 5]
budget: {max_steps: 250, muon: true, learning_rate: 0.006, score_every: 10}
models:
  Advective DyAd:
    preset: smoke
    budget: {max_seconds: 360, batch_size: 32}
  Advective DyAd with buoyancy:
    preset: smoke-buoyant
    budget: {max_seconds: 80}
  DyAd+ResNet at full size:
    preset: paper
    budget: {max_seconds: 270, muon: true, learning_rate: 0.002, score_every: 10}
    diagnose: true
