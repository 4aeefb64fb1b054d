# Sea level of the Mediterranean, with tiles held out.
data:
  source: $XDYAD_DATA/series/med_ssh.nc
split: {validate_from: 2005-05-16, learn_until: 2005-05-30, hold_out: true}
budget: {max_steps: 120, muon: true, learning_rate: 0.006, score_every: 2}
models:
  Default DyAd: {preset: dyad}
