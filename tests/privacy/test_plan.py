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
