# Surface temperature of the western Mediterranean, with tiles held out.
data:
  source: $XDYAD_DATA/series/west_med_sst.nc
  interpolate_missing_days: true
split: {validate_from: 2026-07-19, learn_until: 2026-07-23, hold_out: true}
budget: {max_steps: 120, muon: true, learning_rate: 0.006, score_every: 3}
