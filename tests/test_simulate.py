import numpy as np
import pytest

from fdastats import simulate
from support import close


def test_the_papers_design_has_its_stated_moments():
    design = simulate.paper_design()
    draw = design.draw(4000, rng=0)
    data = draw.data
    assert len(data) / 4000 == pytest.approx(16, abs=0.1) and data["time"].between(0, 1).all()
    assert not data.assign(slot=(data["time"] * 20).astype(int)).duplicated(["subject", "slot"]).any()
    close(draw.scores.cov(), np.diag([0.6, 0.3]), 0.1)
    assert (data["value"] - data["signal"]).var() == pytest.approx(0.2, rel=0.02)
    own = draw.scores.loc[data["subject"]].to_numpy()
    time = data["time"].to_numpy()
    close(
        data["signal"],
        design.mean(time)
        + np.sqrt(2) * (own[:, 1] * np.sin(np.pi * time) - own[:, 0] * np.cos(np.pi * time)),
    )


def test_a_users_design_is_seeded_and_follows_its_visit_pattern():
    visits = simulate.mixed_visits(
        simulate.uniform_visits(2, 3, (10, 20)), simulate.uniform_visits(50, 50, (10, 20)), 0.2
    )
    design = simulate.Design(np.log, [2.0], [lambda t: 1], 0, visits)
    data = design.draw(500, rng=3).data
    assert data.equals(design.draw(500, rng=3).data) and data["time"].between(10, 20).all()
    assert (data.groupby("subject").size() == 50).mean() == pytest.approx(0.2, abs=0.05)
    with pytest.raises(ValueError, match="one eigenfunction for each"):
        simulate.Design(np.log, [1, 2], [np.sin], 0, visits)
