# Surface currents off South Africa: the future test.
data:
  source: $XDYAD_DATA/series/agulhas_currents.nc
split: {validate_from: 2002-08-16, learn_until: 2002-09-27}
budget: {max_steps: 120, muon: true, learning_rate: 0.006, score_every: 1}
encoder_weight: 0.2
models:
  Default DyAd: {preset: dyad}
