"""Each share is nearly spent by some pair of neighbours. `Scene.spend` fails if any is passed."""

import pytest

from streamdp.privacy.mechanisms import band_coefficients
from streamdp.schema.spec import BANDS as DEFAULT_BANDS
from tests.harness import raw
from tests.privacy import drivers
from tests.privacy.costs import LONE_NAMES
from tests.privacy.pairs import (
    BALLOT,
    BANDS,
    FAR,
    OPPOSITE,
    RELABELLED,
    SCENES,
    SURPRISING,
    Scene,
    kind_of,
    lone,
    opposite,
    record,
    surprising,
)

TIGHT = 0.9
SURVEY = {"gradient", "histograms", "mean", "unknown"}
STATISTICS = {
    "shapes": {"names"},
    "unknown": {"unknown"},
    "names": {"names"},
    "survey": SURVEY,
    "late names": SURVEY | {"names"},
    "final": {"gradient"},
}
SEARCHES = "shapes", "unknown", "names"
VOTES = "shapes", "names", "late names"
# With δ = 0 nobody looks for names.
CASES = [(s, k) for s in SCENES for k in STATISTICS if s != "pure" or k in ("survey", "final")]
PURE = {"delta": 0, "bands": 1}


def exactly(part):
    return pytest.approx(part, abs=1e-3)


def assert_tight(bill, statistics):
    spent = bill.spent
    assert spent.keys() - {"quality", LONE_NAMES, "total"} == statistics
    assert all(TIGHT <= spent[name] <= 1 for name in [*statistics, "total"]), spent


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "kind"), CASES)
def test_opposite_records_spend_every_share_of_their_stage(scene, kind):
    bill = opposite(SCENES[scene], kind)
    assert kind_of(bill.batches[0]) == kind
    statistics = set().union(*(STATISTICS[kind_of(batch)] for batch in bill.batches))
    assert_tight(bill, statistics - {"unknown"} if scene == "pure" else statistics)


@pytest.mark.parametrize(
    ("scene", "kind"), [(s, k) for s, k in CASES if s == "gaussian" or k in ("survey", "final")]
)
def test_a_surprising_record_spends_the_quality_share(scene, kind):
    bill = surprising(SCENES[scene], kind)
    assert kind_of(bill.batches[0]) == kind
    # In a search there is no model yet: every loss is the same, and nothing is clipped.
    assert bill.spent["quality"] == exactly(9 / 11 if kind in SEARCHES else 1)


@pytest.mark.parametrize(("settings", "most"), [({}, 10 / 11), (PURE, 6 / 7)])
def test_declared_features_leave_the_column_of_unknown_fields_unspent(settings, most):
    scene = Scene(settings | {"features": raw(3)}, length=800, tail=None).scripted(sure=True)
    wrong = record(0, 0) | {"x0": 10}
    assert scene.spend((wrong, SURPRISING[1]), 100).spent["quality"] == exactly(most)


@pytest.mark.parametrize("scene", ["gaussian", "pure"])
def test_a_rejected_record_is_no_worse_than_a_surprising_one(scene):
    scene = SCENES[scene].scripted(sure=True)
    spent = scene.spend((SURPRISING[0], {"y": "maybe"}), scene.starts("survey")[1][0]).spent
    assert spent["quality"] == exactly(6 / 7 if scene.settings else 8 / 11)


@pytest.mark.parametrize("settings", [{}, PURE])
@pytest.mark.parametrize(
    ("declared", "kind", "statistics"),
    [
        ({"features": raw(3), "classes": ["0", "1", "2"]}, "final", {"gradient"}),
        ({"features": raw(2) | {"x2": {"min": -1, "max": 1}}}, "survey", {"gradient", "mean"}),
        (
            {"features": raw(2) | {"x2": "number"}, "intercept": False},
            "survey",
            {"gradient", "histograms"},
        ),
    ],
)
def test_declared_features_spend_their_shares(settings, declared, kind, statistics):
    scene = Scene(settings | declared, length=640)
    assert_tight(scene.spend(OPPOSITE, scene.starts(kind)[0][0]), statistics)


@pytest.mark.parametrize(
    "settings",
    [
        {"person": "id", "max_per_person": 3},
        {"passes": 3},
        {"topics": ["t"], "topic_epsilon": {"t": 32}},
    ],
)
def test_pure_budgets_are_divided_exactly(settings):
    settings = SCENES["pure"].settings | settings | {"epsilon": 48}
    scene = Scene(settings, length=1200, tail=None)
    assert_tight(scene.spend(OPPOSITE, 600), SURVEY - {"unknown"})


def test_the_first_mean_is_not_yet_centred():
    """A number's even curves are alike at x and −x, until a mean takes them out."""
    scene, farthest_apart = SCENES["gaussian"], (record(2.06, 1), record(-2.06, 1))
    bill = scene.spend(farthest_apart, scene.starts("survey")[0][0])
    assert bill.spent["mean"] == exactly(0.8945)


@pytest.mark.parametrize(
    ("drive", "settings", "privatizers"),
    [(drivers.one_process, {}, 1), (drivers.workers, {"updates_topic": "u"}, 2)],
)
def test_correlated_noise_is_paid_for_over_its_whole_band(drive, settings, privatizers):
    settings = settings | {"features": raw(3), "bands": DEFAULT_BANDS, "quality_share": 0}
    squares = band_coefficients(DEFAULT_BANDS) ** 2

    def spent(batches):
        scene = Scene(settings, drive, length=64 * batches * privatizers, tail=None)
        return scene.spend(RELABELLED, 0).spent["total"]

    assert spent(DEFAULT_BANDS + 4) == exactly(1)
    assert spent(4) == exactly(squares[:4].sum() / squares.sum())


@pytest.mark.parametrize("kind", ["survey", "late names"])
def test_a_band_keeps_its_noise_when_the_share_rises(kind):
    scene = SCENES["gaussian"].scripted(late_votes=kind == "late names")
    assert scene.spend(RELABELLED, scene.starts(kind)[-1][-1]).spent["gradient"] == exactly(1)


def test_a_band_goes_on_when_columns_are_dropped():
    scene = SCENES["gaussian"]
    bill = scene.spend(RELABELLED, scene.starts("survey")[0][0])
    final = scene.spend(RELABELLED, scene.starts("final")[0][BANDS])
    assert bill.batches[0].encoding.size > final.batches[0].encoding.size
    assert bill.spent["gradient"] == exactly(1) and final.spent["gradient"] == exactly(1)


def test_a_band_takes_more_noise_when_the_share_falls():
    scene = Scene({"bands": 3}).scripted(late_votes=True)
    # Of the band's three batches, the last is in a vote.
    place = scene.starts("survey")[2][-2]
    assert place + 2 * 64 in [starts[0] for starts in scene.starts("late names")]
    assert TIGHT <= scene.spend(RELABELLED, place).spent["gradient"] < 0.99


def test_a_persons_records_may_be_in_different_stages():
    scene = SCENES["person"].scripted(late_votes=True)
    vote, survey = scene.starts("late names")[1], scene.starts("survey")[2]
    bill = scene.spend_each(dict.fromkeys([0, vote[-1], survey[0], survey[1]], OPPOSITE))
    assert [kind_of(batch) for batch in bill.batches] == ["shapes", "late names", "survey"]
    assert bill.total > 0


@pytest.mark.parametrize("kind", VOTES)
@pytest.mark.parametrize("scene", ["gaussian", "topic", "workers", "learn_many"])
def test_lone_names_spend_their_part_of_delta(scene, kind):
    assert TIGHT <= lone(SCENES[scene], kind).spent[LONE_NAMES] <= 1


def test_lone_names_spend_their_part_of_delta_over_passes():
    scene = Scene({"epsilon": 1, "passes": 3}, length=20, tail=None)
    bill = lone(scene, "shapes")
    assert [kind_of(batch) for batch in bill.batches] == ["shapes"] * 3
    assert TIGHT <= bill.spent[LONE_NAMES] <= 1


@pytest.mark.parametrize("kind", ["shapes", "names"])
def test_a_persons_lone_names_spend_their_part_of_delta(kind):
    """The threshold allows for a count of k. These have 1, which is as good if σ is large."""
    settings = {"epsilon": 0.18, "person": "id", "max_per_person": 2}
    scene = Scene(settings, length=100 if kind == "shapes" else 2800, tail=None)
    assert TIGHT <= lone(scene, kind).spent[LONE_NAMES] <= 1


@pytest.mark.parametrize("kind", VOTES)
def test_a_person_who_repeats_lone_names_has_fewer_of_them(kind):
    scene = SCENES["person"].scripted(late_votes=kind == "late names")
    pair = record(FAR, 1, "c", BALLOT), record(FAR, 1, "d", BALLOT)
    assert scene.spend(pair, scene.starts(kind)[0][0]).spent[LONE_NAMES] == exactly(1 / 3)


def test_names_beyond_the_ballot_cost_nothing():
    scene = SCENES["gaussian"]
    pair = record(FAR, 1, "c", 25 * BALLOT), record(FAR, 1)
    assert scene.spend(pair, scene.starts("names")[0][0]).spent[LONE_NAMES] == exactly(1)
