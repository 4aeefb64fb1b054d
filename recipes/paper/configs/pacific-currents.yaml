# The paper's currents experiment at its published sizes, on GLORYS12 where it used the operational
# analysis. It needs a Copernicus Marine account.
data: {source: glorys12, region: paper-pacific, variables: [uo, vo]}
split: {validate_from: 2020-01-01, learn_until: 2020-06-30, hold_out: true}
size: published
baseline_seeds: [0, 1, 2]
budget: {max_steps: 5000, rounds: 12}
encoder_weight: 0.2
