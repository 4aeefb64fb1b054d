"""The ValiDyna experiments. Each module has a `GRID` of runs, and a `run` that makes one."""
