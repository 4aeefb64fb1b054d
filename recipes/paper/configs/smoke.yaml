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
budget: {max_steps: 250, learning_rate: 0.003, score_every: 10}
models:
  Carried DyAd:
    preset: smoke
    budget: {max_seconds: 380, batch_size: 32}
  Carried DyAd told of buoyancy:
    preset: smoke-buoyant
    budget: {max_seconds: 90}
  DyAd+ResNet at full size:
    preset: paper
    budget: {max_seconds: 340, score_every: 10}
    diagnose: true
