# Sea level of the Mediterranean, with tiles held out.
data:
  source: $XDYAD_DATA/series/med_ssh.nc
split: {validate_from: 2005-05-16, learn_until: 2005-05-30, hold_out: true}
budget: {max_steps: 150, learning_rate: 0.003, score_every: 2}
models:
  Default xdyad: {preset: dyad}
