from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

import xdyad
from recipes.paper import runs
from recipes.paper.__main__ import main
from recipes.paper.config import Split, read_runs
from recipes.paper.diagnostics import wasserstein
from recipes.paper.rows import REDUCED
from recipes.paper.scores import Fixed, score
from recipes.paper.tables import tables
from recipes.paper.tasks import Tasks
from tests.paper import small
from tests.sources.conftest import breaches, own_home, service  # noqa: F401
from tests.sources.stand_in import waves
from xdyad.models.registry import PRESETS

CONFIGS = Path(runs.__file__).with_name("configs")
TINY_DYAD = {"preset": "paper", "options": small.TINY["paper"], "diagnose": True}


def write(folder, name="experiment", **config):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def shipped(name):
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())


def test_the_smoke_split_is_the_papers():
    shape = {"task": 25, "time": 499, "y": 8, "x": 8}
    ds = xr.Dataset({"f": (list(shape), np.ones(list(shape.values())))}, {"time": range(499)})
    ds["buoyancy"] = "task", np.arange(1, 26)
    tasks = Tasks(ds, read_runs(CONFIGS / "smoke.yaml")[0].config.split, ["f"])
    assert sorted(set(range(1, 26)) - set(tasks.learned.buoyancy.values)) == [3, 8, 13, 18, 23]
    assert tasks.learned.time[[0, -1]].values.tolist() == [10, 429]
    # Window j ends at frame j + 29.
    assert tasks.tests["future"][1:] == tasks.tests["both"][1:] == (400 + 29, 449 + 29)
    assert tasks.tests["domain"][1:] == (29, 49 + 29)


@pytest.fixture(scope="module")
def ramp():
    """Three tiles side by side, whose every cell rises by 1, 2 and 3 a step."""
    pattern = np.random.default_rng(0).normal(size=(16, 192))
    values = pattern + np.arange(40)[:, None, None] * np.repeat([1, 2, 3], 64)
    ds = xr.Dataset({"f": (("time", "y", "x"), values)}, {"time": range(40)})
    return Tasks(ds, Split(validate_from=26, learn_until=30, hold_out=True, horizon=2), ["f"])


def test_fit_sees_neither_held_out_tiles_nor_test_dates(ramp):
    assert ramp.learned.f[..., 128:].isnull().all() and ramp.learned.f[..., :128].notnull().all()
    assert ramp.learned.time[-1] == ramp.tests["future"].first == 30
    assert ramp.ds.f.notnull().all()


def test_scores_are_the_analytic_ones(ramp):
    scores = score(Fixed("persistence"), ramp, ["future", "domain"], every=1)
    over_leads = np.sqrt((1 + 4) / 2)
    np.testing.assert_allclose(scores.rmse, [over_leads**2, 3 * over_leads], rtol=1e-5)
    assert (scores.ese < 1e-3).all()

    amplified = Fixed("persistence")
    amplified.kept = 10  # so 2 decades too much power at the first lead, and 4 at the second
    assert score(amplified, ramp, ["future"], every=1).ese.item() == pytest.approx(10**0.5)
    amplified.kept = np.nan
    assert (
        score(amplified, ramp, ["future"], every=1)[["rmse", "ese"]].to_dataarray().isnull().all()
    )


def test_the_wasserstein_distance_of_a_shifted_sample_is_the_shift():
    sample = np.random.default_rng(0).normal(size=(50, 4))
    assert wasserstein(sample, sample[::-1] + 0.7) == pytest.approx(0.7)


def test_reduced_models_are_of_one_size(needs):
    needs("neuralop")
    for preset, options in REDUCED.items():
        full = PRESETS[preset]
        net = full.network(components=2, labels=2, **{**full.options, **options})
        weights = sum(weight.numel() * (1 + weight.is_complex()) for weight in net.parameters())
        assert 0.4e6 < weights < 0.55e6, preset


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"budget": {}}, "max_steps or max_seconds"),
        ({"budget": {"max_step": 5}}, "budget.max_step"),
        ({"tables": [3]}, "tables.0"),
        ({"models": {"Mine": {"preset": "gan"}}}, "'gan' is not one of"),
    ],
)
def test_a_faulty_config_is_refused_by_name(tmp_path, change, cause):
    with pytest.raises(xdyad.XdyadError, match=cause):
        main([str(write(tmp_path, **shipped("smoke") | change)), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted(CONFIGS.iterdir()), ids=lambda path: path.stem)
def test_every_run_of_a_config_has_its_own_file(path):
    listed = read_runs(path)
    assert len({run.path(Path()) for run in listed}) == len(listed) > 15


@pytest.mark.slow
def test_finished_runs_are_kept_until_their_settings_change(tmp_path, capsys):
    xdyad.samples.ocean(days=36, shape=(32, 32)).to_netcdf(tmp_path / "sea.nc")
    config = {
        "data": {"source": str(tmp_path / "sea.nc"), "variables": ["thetao"]},
        "split": {"validate_from": "2024-03-28", "learn_until": "2024-04-01", "horizon": 2},
        "tables": [],
        "models": {"Mine": TINY_DYAD},
    }
    trained = []
    for steps, seeds in ((2, [0]), (2, [0, 1]), (3, [0])):
        config["models"]["Mine"] = TINY_DYAD | {"seeds": seeds}
        path = write(tmp_path, **config, budget={"max_steps": steps, "batch_size": 2})
        main([str(path), "--out", str(tmp_path)])
        trained.append(
            [line[-1] for line in map(str.split, capsys.readouterr().out.split(", in")[:-1])]
        )
    assert trained == [["0"], ["1"], ["0"]]
    assert pd.read_csv(tmp_path / "results.csv").steps.tolist() == [3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pacific-temperature", "pacific-currents"])
def test_the_pacific_experiments_run_from_the_catalog(name, service, tmp_path):  # noqa: F811
    days = pd.date_range("2018-01-01", "2020-12-31")
    box = waves(
        ["thetao", "uo", "vo"], days, np.arange(-51, -23, 0.125), np.arange(-151, -123, 2.0)
    )
    service.publish("cmems_mod_glo_phy_my_0.083deg_P1D-m", box, maps=(len(days), 224, 14))
    budget = {"max_steps": 2, "batch_size": 2, "score_every": 1000}
    config = shipped(name) | {"budget": budget, "models": {"DyAd+ResNet": TINY_DYAD}}
    path = write(tmp_path, name, **config)
    main([str(path), "--out", str(tmp_path), "--only", "DyAd+ResNet", "Persistence"])

    results = pd.read_csv(tmp_path / "results.csv").set_index("model")
    assert (results[["rmse_future", "rmse_domain", "rmse_both", "ese_domain"]] > 0).all(axis=None)
    assert "paper: future, domain" in (tmp_path / "tables.md").read_text()
    figures = {path.stem for path in (tmp_path / name).glob("*.png")}
    assert figures == {"forecasts", "spectra", "control", "distances"}


def test_the_manuals_tables_are_those_of_the_measured_results():
    made = tables(pd.read_csv(CONFIGS.with_name("results.csv")))
    manual = (CONFIGS.parents[2] / "docs" / "paper.md").read_text(encoding="utf-8")
    for title in (*(f"smoke: Table {number}" for number in (1, 2, 4, 5)), "Seas: RMSE / ESE"):
        assert made[title] in manual
