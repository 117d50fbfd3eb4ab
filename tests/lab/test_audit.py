import numpy as np
import pytest

from streamdp.lab.audit import designs, examine
from streamdp.lab.canaries import collect, footprint
from streamdp.privacy.plan import Plan
from tests.lab import faults
from tests.marks import slow_cases
from tests.support import streamdp

DELTA = 1e-8
# A larger ε shows a fault with far fewer canaries.
QUICK_EPSILON = {"pure noise": 2.0, "pure person cap": 2.0, "pure event ids": 2.0}
QUICK = {design.name: design for design in designs(DELTA, effort=0.1)}
QUICK["pure noise"] = designs(0, effort=0.2)[0]
QUICK["pure person cap"] = designs(0, effort=0.1)[1]
QUICK["pure event ids"] = designs(0, effort=0.1)[3]
USUAL = {design.name: design for design in designs(DELTA)}

MECHANISMS = ["pure noise", "independent Gaussian", "correlated Gaussian", "person cap"]
IN_EVERY_MECHANISM = [
    faults.halved_noise,
    faults.doubled_clip,
    faults.reused_noise,
    faults.noise_that_comes_round,
]
PLANTED = [
    *((MECHANISMS[0], fault) for fault in IN_EVERY_MECHANISM),
    *slow_cases((name, fault) for name in MECHANISMS[1:] for fault in IN_EVERY_MECHANISM),
    ("person cap", faults.ignored_cap),
    ("pure person cap", faults.ignored_cap),
    ("person cap", faults.counts_lost_between_batches),
    ("person cap", faults.noise_for_one_record_only),
    ("event ids", faults.repeat_that_counts),
    ("pure event ids", faults.repeat_that_counts),
    ("event ids", faults.ids_lost_between_batches),
    ("independent Gaussian", faults.wrong_conversion_to_rho),
    ("many steps", faults.halved_noise),
    ("many steps", faults.wrong_conversion_to_rho),
    ("many steps", faults.steps_without_a_clip),
    ("many steps", faults.steps_that_each_get_the_share_of_all),
]


def quick(name):
    epsilon = QUICK_EPSILON.get(name, 4.0)
    return epsilon, examine(QUICK[name], epsilon, DELTA, seed=0)


@pytest.mark.parametrize("name", QUICK)
def test_the_real_code_stands(name):
    _, finding = quick(name)
    assert not finding.refuted


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fault"), PLANTED)
def test_a_planted_fault_is_refuted_and_the_claim_does_not_move(name, fault, monkeypatch):
    fault(monkeypatch)
    epsilon, finding = quick(name)
    assert finding.refuted
    assert finding.claim.epsilon == epsilon
    assert finding.claim.delta == (0 if name.startswith("pure") else DELTA)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [faults.sums_across_a_boundary, faults.lifetime_that_does_not_grow, faults.ignored_cap],
)
def test_a_fault_in_the_periods_refutes_the_lifetime_figure(fault, monkeypatch):
    fault(monkeypatch)
    design = USUAL["periods"]._replace(batches=300)
    finding = examine(design, 3.0, DELTA, seed=0)
    assert finding.refuted
    assert finding.claim == Plan(3.0, DELTA).lifetime(design.visits)


@pytest.mark.slow
def test_the_usual_audit_catches_correlated_noise_that_forgets_its_norm(monkeypatch):
    """The subtlest fault here: each batch's sum, taken alone, still has noise enough."""
    faults.forgotten_norm(monkeypatch)
    finding = examine(USUAL["correlated Gaussian"], 1.0, DELTA, seed=0)
    assert finding.refuted and not finding.weak


@pytest.mark.slow
def test_the_command_passes_with_system_noise_and_nearly_reaches_the_claim():
    done = streamdp("audit", "--epsilon", 3, "--effort", 0.3)  # by chance, fails under 1 in 1e6
    assert (done.returncode, done.stderr) == (0, "")
    rows = [line.rsplit(maxsplit=7) for line in done.stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == list(USUAL)
    for name, *_, claimed, measured, least, verdict in rows:
        assert (claimed, verdict) == ("8.02" if name == "periods" else "3", "stands")
        # Weights show less than all the sums of their steps would.
        assert float(measured) > (1.2 if name == "many steps" else 1.8)
        assert float(least) < float(measured)


def test_the_command_refuses_a_refuted_claim(monkeypatch):
    faults.ignored_cap(monkeypatch)
    done = streamdp("audit", "--epsilon", 4, "--effort", 0.05, "--seed", 0)
    assert (done.returncode, done.stdout.count("REFUTED")) == (3, 2)
    assert done.stderr.endswith("error: the claim is refuted for: person cap, periods\n")


def test_the_command_refuses_steps_that_overspend_their_share(monkeypatch):
    faults.steps_that_each_get_the_share_of_all(monkeypatch)
    done = streamdp("audit", "--epsilon", 4, "--effort", 0.01, "--seed", 0)
    assert done.returncode == 3
    assert done.stderr.endswith("error: the claim is refuted for: many steps\n")


@pytest.mark.slow
def test_the_usual_audit_catches_steps_that_have_half_their_noise(monkeypatch):
    faults.step_noised_for_more_than_it_is_charged(monkeypatch, factor=4)
    finding = examine(USUAL["many steps"], 1.0, DELTA, seed=0)
    assert finding.refuted and not finding.weak


def test_a_weak_audit_says_so():
    done = streamdp("audit", "--epsilon", 0.1, "--delta", 0, "--effort", 0.01, "--seed", 0)
    assert done.returncode == 0 and "little power" in done.stderr
    assert "Gaussian" not in done.stdout


@pytest.mark.parametrize("flags", [("--epsilon", "0"), ("--delta", "1"), ("--effort", "nan")])
def test_bad_settings_get_one_line(flags):
    done = streamdp("audit", *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_without_noise_many_steps_give_away_every_canary():
    traces = collect(QUICK["many steps"]._replace(batches=1), 1e6, DELTA, 0, lambda _: None)
    np.testing.assert_allclose(traces.sums[:, 0], traces.signs, atol=0.2)


@pytest.mark.parametrize("name", [name for name in QUICK if name != "many steps"])
def test_without_noise_a_trace_is_its_own_canary_at_the_clip(name):
    """So canaries do not disturb each other, and the guesses are independent."""
    design = QUICK[name]._replace(batches=100)
    traces = collect(design, 1e15, DELTA, 0, lambda _: None)
    shape = footprint(design, design.visits if design.periods else 1)
    expected = np.outer(traces.signs, shape) * (design.cap or 1)
    np.testing.assert_allclose(traces.sums, expected, atol=1e-3)
