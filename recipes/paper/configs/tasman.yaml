# Sea surface temperature of the Tasman Sea: the future test.
data:
  source: $XDYAD_DATA/series/tasman_sst.nc
split: {validate_from: 2009-01-01, learn_until: 2012-12-31}
budget: {max_steps: 120, muon: true, learning_rate: 0.006, score_every: 10}
models:
  Default DyAd: {preset: dyad}
