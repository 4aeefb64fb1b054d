import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

import xdyad
from xdyad.simulate import surface
from xdyad.simulate.draws import Draws
from xdyad.simulate.quasigeostrophic import Flow, Seas

SIZE = 48
CELL = torch.arange(SIZE, dtype=torch.float32)


def free_sea(**changes):
    """No forcing, drag, land or drift."""
    values = {"radius": 4.0, "rossby": 0.0, "drag_days": math.inf, "relax_days": math.inf} | changes
    return replace(
        Seas.draw(Draws(1, 0), SIZE),
        land=torch.zeros(1, SIZE, SIZE, dtype=torch.bool),
        drift=torch.zeros(1, 2),
        **{name: torch.tensor([value]) for name, value in values.items()},
    )


def run(seas, days, psi=None):
    return torch.cat(list(islice(Flow(seas, Draws(1, 0), psi).days(), days)))


@pytest.mark.parametrize("waves", [1, 3])
def test_a_rossby_wave_travels_west_at_its_dispersion_speed(waves):
    k = 2 * math.pi * waves / SIZE
    frames = run(free_sea(rossby=0.3), 10, torch.sin(k * CELL).expand(1, SIZE, SIZE))
    speed = 0.3 / (1 + (4.0 * k) ** 2)
    assert torch.allclose(frames[-1, 0, 0], torch.sin(k * (CELL + 10 * speed)), atol=1e-3)


def test_energy_and_enstrophy_are_conserved_without_forcing():
    frames = run(free_sea(wavelength=24.0, speed=0.4, rossby=0.1), 15)
    psi, u, v = frames[:, 0], frames[:, 1], frames[:, 2]
    k = 2 * math.pi * torch.fft.fftfreq(SIZE)
    q = torch.fft.fft2(psi) * (k[:, None] ** 2 + k**2 + 1 / 16)
    for kept in ((u**2 + v**2 + psi**2 / 16).mean((1, 2)), q.abs().square().mean((1, 2))):
        assert float(kept[-1] / kept[0]) == pytest.approx(1, abs=2e-3)
    assert (psi[-1] - psi[0]).std() > 0.1 * psi[0].std()


def test_a_current_carries_the_tracer_down_its_gradient():
    k = 2 * math.pi / SIZE
    seas = replace(free_sea(), gradient=torch.tensor([[0.0, 1.0]]))
    frames = run(seas, 4, torch.sin(k * CELL).expand(1, SIZE, SIZE))
    assert torch.allclose(frames[-1, 3], -4 * frames[-1, 2], atol=1e-4)


def test_forcing_holds_the_speed_and_land_stops_the_flow():
    land = (CELL > 30).expand(1, SIZE, SIZE)
    seas = replace(free_sea(wavelength=14.0, speed=0.8, drag_days=30.0), land=land)
    speed = run(seas, 40)[-1, 1:3].norm(dim=0)
    assert speed.square().mean().sqrt() == pytest.approx(0.8, rel=0.25)
    assert speed[:, 35:44].mean() < 0.1 * speed[:, 5:25].mean()


def test_summer_comes_half_a_year_later_in_the_south():
    latitude = torch.tensor([40.0, -40.0]).repeat_interleave(20)
    year = torch.arange(365).expand(40, -1) / 365
    setting = surface.Setting(latitude, torch.full((40,), 20.0), year)
    warmest = surface.temperature_climate(setting, Draws(40, 0), 8).cycle(year).argmax(1).float()
    assert 215 < warmest[:20].median() < 250
    assert 30 < warmest[20:].median() < 70


def test_red_noise_has_unit_variance_and_the_memory_asked_for():
    one = torch.ones(200)
    noise = Draws(200, 0).red_noise(12, 16, (1.5, 3), 5 * one, 0.01 * one)
    assert noise.var() == pytest.approx(1, abs=0.05)
    assert (noise[:, 5:] * noise[:, :-5]).mean() == pytest.approx(math.exp(-1), abs=0.05)


def test_the_sample_sea_repeats_and_has_a_coast_and_plausible_values():
    sea = xdyad.samples.ocean(days=5, shape=(24, 40))
    assert sea.identical(xdyad.samples.ocean(days=5, shape=(24, 40)))
    assert not sea.equals(xdyad.samples.ocean(days=5, shape=(24, 40), seed=1))
    assert 0.05 < sea.thetao.isnull().mean() < 0.3
    assert 5 < sea.thetao.mean() < 30
    assert 0.03 < np.hypot(sea.uo, sea.vo).mean() < 0.5
