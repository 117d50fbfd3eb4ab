import math

import opendp.prelude as dp
import pytest

from streamdp import SettingsError
from streamdp.privacy.plan import Plan


def opendp_epsilon(sigma, delta, sensitivity=1.0):
    dp.enable_features("contrib")
    space = dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float)
    curve = dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*space, scale=float(sigma)))
    return curve.map(float(sensitivity)).epsilon(delta)


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 1, 8, 50])
@pytest.mark.parametrize("delta", [1e-3, 1e-6, 1e-12])
def test_calibration_agrees_with_opendp(epsilon, delta):
    spent = opendp_epsilon(Plan(epsilon, delta).noise_multiplier, delta)
    assert epsilon * 0.9999 < spent <= epsilon


def test_the_reference_multiplier():
    assert Plan(1, 1e-6).noise_multiplier == pytest.approx(4.53, abs=0.005)


def test_people_passes_and_names_are_paid_for():
    assert opendp_epsilon(Plan(1, 1e-6, max_per_person=3).noise_multiplier, 1e-6, 3) <= 1
    assert opendp_epsilon(Plan(1, 1e-6, passes=4).noise_multiplier, 1e-6, math.sqrt(4)) <= 1
    plan = Plan(1, 1e-6, finds_names=True)
    assert opendp_epsilon(plan.noise_multiplier, 1e-6 - plan.names_delta) <= 1
    assert Plan(2, 0, max_per_person=3).noise_multiplier == pytest.approx(1.5, rel=1e-5)
    assert Plan(2, 0, passes=4).noise_multiplier == pytest.approx(2, rel=1e-5)


def test_shares_cannot_pass_the_whole():
    plan = Plan(1, 1e-6)
    shares = plan.divide({"a": 0.25, "b": 0.75, "c": 0})
    assert sum(share.amount for share in shares.values()) == pytest.approx(plan.rho)
    for fractions in {"a": 0.6, "b": 0.5}, {"a": 1.5, "b": -0.5}, {"a": math.nan}:
        with pytest.raises(ValueError, match="add up"):
            plan.divide(fractions)


def test_a_topic_gets_its_own_noise_and_never_less():
    plan = Plan(2, 1e-6, topic_epsilon={"strict": 0.1})
    assert plan.for_topic("strict").noise_multiplier == Plan(0.1, 1e-6).noise_multiplier
    assert plan.for_topic("other") is plan
    with pytest.raises(SettingsError, match="above epsilon"):
        Plan(1, 1e-6, topic_epsilon={"loose": 2})


def test_passes_are_refused_with_people():
    with pytest.raises(SettingsError, match="person"):
        Plan(1, 1e-6, max_per_person=1, passes=2)


@pytest.mark.parametrize("periods", [2, 4, 12, 52, 10_000])
@pytest.mark.parametrize("finds_names", [False, True])
def test_the_lifetime_figure_agrees_with_opendp(periods, finds_names):
    plan = Plan(1, 1e-6, max_per_person=3, finds_names=finds_names, period_seconds=1)
    dp.enable_features("contrib")
    space = dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float)
    period = dp.m.make_gaussian(*space, scale=plan.noise_multiplier)
    curve = dp.c.make_zCDP_to_approxDP(dp.c.make_composition([period] * periods)).map(3.0)
    epsilon, delta = plan.lifetime(periods)
    theirs = curve.epsilon(delta - periods * plan.names_delta)
    assert theirs <= epsilon < theirs * 1.0001
    assert delta == pytest.approx(1e-6 + (periods - 1) * 1e-7 * finds_names)


def test_learning_stops_at_the_last_period_within_the_limit():
    def most(epsilon, delta, limit):
        return Plan(epsilon, delta, 1, period_seconds=1, lifetime_limit=limit).most_periods

    assert [most(1, 1e-6, limit) for limit in (1, 2.2, 3.95, 8.95)] == [1, 4, 12, 52]
    assert (most(0.1, 0, 0.3), most(0.1, 0, 0.2999), most(1, 0, None)) == (3, 2, None)
    with pytest.raises(SettingsError, match="at least epsilon"):
        most(1, 1e-6, 0.5)
