"""Some pair of neighbours spends all that it can of each share. `Scene.spend` fails on more."""

from dataclasses import replace
from functools import partial

import pytest

from streamdp.privacy.mechanisms import LONGEST_TAIL, SHORTEST_TAIL, band_coefficients
from streamdp.schema.spec import BANDS as DEFAULT_BANDS
from tests.harness import raw
from tests.marks import slow_cases
from tests.sensitive import drivers
from tests.sensitive.costs import LONE_NAMES
from tests.sensitive.pairs import (
    BALLOT,
    BANDS,
    FAR,
    OPPOSITE,
    REJECTED,
    RELABELLED,
    SCENES,
    SURPRISING,
    Scene,
    at_the_end,
    kind_of,
    lone,
    opposite,
    orthogonal,
    record,
    rejected,
    relabelled,
    surprising,
    worst_place,
)

TIGHT = 0.9
SURVEY = {"gradient", "histograms", "mean", "unknown"}
WATCH = {"watch histograms", "watch unknown"}
STATISTICS = {
    "shapes": {"names"},
    "unknown": {"unknown"},
    "names": {"names"},
    "survey": SURVEY,
    "late names": SURVEY | {"names"},
    "watched names": {"gradient", "mean", "names"},
    "settled": {"gradient", "mean", *WATCH},
    "final": {"gradient", *WATCH},
}
SEARCHES = "shapes", "unknown", "names"
VOTES = "shapes", "names", "late names", "watched names"
PURE = {"delta": 0, "bands": 1}
USUAL_SCENES = "gaussian", "pure", "person"
RARER_SCENES = [scene for scene in SCENES if scene not in USUAL_SCENES]
# With δ = 0 there are no correlations and no pairs.
GAUSSIAN_SCENES = [s for s in USUAL_SCENES if s != "pure"] + slow_cases(RARER_SCENES)


def cases(*kinds):
    """With δ = 0 nobody looks for names."""
    return [(s, k) for s in SCENES for k in kinds if s != "pure" or k not in (*SEARCHES, *VOTES)]


def rarer_are_slow(cases):
    """The usual run tries every scene on opposite records, and three on the other pairs."""
    usual = [case for case in cases if case[0] in USUAL_SCENES]
    return usual + slow_cases(case for case in cases if case not in usual)


def exactly(part):
    return pytest.approx(part, abs=1e-3)


def assert_tight(bill, statistics, unmoved=()):
    """`unmoved` are the other statistics that the records enter, and add the same to."""
    spent = bill.spent
    assert spent.keys() - {"quality", "scores", LONE_NAMES, "total"} == {*statistics, *unmoved}
    assert all(TIGHT <= spent[name] <= 1 for name in statistics), spent
    assert all(spent[name] == exactly(0) for name in unmoved), spent
    # Opposite rows have the same products, so the share of the pairs is out of their reach.
    assert TIGHT * (1 - bill.shares["pairs"] / bill.budget) <= spent["total"] <= 1, spent


def statistics_of(bill, scene):
    statistics = set().union(*(STATISTICS[kind_of(batch)] for batch in bill.batches))
    return statistics - {"unknown", "watch unknown"} if scene == "pure" else statistics


@pytest.mark.parametrize(
    ("scene", "kind"), rarer_are_slow(cases(*SEARCHES, "survey", "late names", "final"))
)
def test_opposite_records_spend_every_share_of_a_hand_paced_stage(scene, kind):
    bill = opposite(SCENES[scene].hand_paced(), kind)
    assert kind_of(bill.batches[0]) == kind
    assert_tight(bill, statistics_of(bill, scene))


@pytest.mark.parametrize(
    ("scene", "kind"),
    # A search is the same at any pace, but the second pass is not.
    [("passes", kind) for kind in SEARCHES]
    + cases("survey", "late names", "settled")
    + [("gaussian", "watched names"), ("person", "watched names")],
)
def test_opposite_records_spend_every_share_but_those_of_feedback_and_pairs(scene, kind):
    bill = opposite(SCENES[scene], kind)
    kinds = list(map(kind_of, bill.batches))
    assert kinds[0] == kind
    unmoved = ["feedback"] + ["pairs"] * (kinds[-1] == "settled" and scene != "pure")
    unmoved += [*WATCH] * (kind == "watched names")  # the vote ends before a window does
    assert_tight(bill, statistics_of(bill, scene), unmoved)


@pytest.mark.parametrize(
    ("scene", "kind"), rarer_are_slow([("gaussian", "late names"), *cases("survey", "settled")])
)
def test_a_rejected_record_spends_the_feedback_share(scene, kind):
    bill = rejected(SCENES[scene], kind)
    assert kind_of(bill.batches[0]) == kind
    assert bill.spent["feedback"] == exactly(1)


@pytest.mark.parametrize("kind", ["survey", "settled"])
@pytest.mark.parametrize("scene", GAUSSIAN_SCENES)
def test_orthogonal_records_spend_half_the_share_of_correlations(scene, kind):
    bill = orthogonal(SCENES[scene], kind)
    assert kind_of(bill.batches[0]) == kind
    # No pair spends more: ‖u⊗u − v⊗v‖² = 2 − 2(u·v)², and the noise allows for 4.
    assert bill.spent["correlations"] == exactly(1 / 2)


@pytest.mark.parametrize("scene", GAUSSIAN_SCENES)
def test_a_relabelled_record_spends_the_shares_of_pairs_and_gradient(scene):
    bill = relabelled(SCENES[scene], "settled")
    assert bill.spent["pairs"] == exactly(1) and bill.spent["gradient"] == exactly(1)


def test_a_relabelled_record_spends_all_of_a_settled_stage_that_takes_the_label():
    """The mean, correlations and feedback take none. Of the watch, only the codes do."""
    spent = relabelled(Scene({"quality_share": 0}), "settled").spent
    assert spent["watch histograms"] == exactly(1 / 2)
    assert spent["total"] == exactly(0.9 - 0.004 - 0.015 / 2)


def test_the_pairs_of_several_classes_are_clipped_together():
    bill = relabelled(Scene({"classes": ["0", "1", "2"]}), "settled")
    # At zero weights, the errors for two of three labels are 120° apart.
    assert bill.spent["pairs"] == exactly(3 / 4)


@pytest.mark.parametrize("scene", GAUSSIAN_SCENES)
def test_whitening_and_pair_terms_stay_within_the_clip(scene):
    scene = replace(SCENES[scene], length=4352).scripted(scaled=True, refined=True)
    bill = scene.spend(RELABELLED, scene.starts("settled")[1][1])
    assert all(batch.encoding.pairs and batch.preconditioner.whitening for batch in bill.batches)
    assert bill.spent["gradient"] == exactly(1) and bill.spent["pairs"] == exactly(1)


def test_a_paused_learners_records_spend_the_same_shares():
    scene = SCENES["gaussian"].scripted(paused=True)
    assert not scene.starts("settled")
    place = scene.starts("survey")[-1][BANDS]
    assert scene.spend(REJECTED, place).spent["feedback"] == exactly(1)
    assert scene.spend(RELABELLED, place).spent["gradient"] == exactly(1)


@pytest.mark.parametrize(
    ("scene", "kind"),
    [("gaussian", kind) for kind in (*SEARCHES, "late names")]
    + rarer_are_slow(cases("survey", "settled", "final")),
)
def test_a_surprising_record_spends_the_quality_share(scene, kind):
    bill = surprising(SCENES[scene].hand_paced() if kind == "final" else SCENES[scene], kind)
    assert kind_of(bill.batches[0]) == kind
    # In a search there is no model yet: every loss is the same, and nothing is clipped.
    assert bill.spent["quality"] == exactly(9 / 11 if kind in SEARCHES else 1)


@pytest.mark.parametrize("scene", SCENES)
def test_a_relabelled_record_spends_the_share_of_scores(scene):
    scene = replace(SCENES[scene], tail=4500) if scene == "workers" else SCENES[scene]
    assert relabelled(scene, "settled").spent["scores"] == exactly(1)


def test_the_scores_of_several_classes_are_one_histogram():
    assert relabelled(Scene({"classes": ["0", "1", "2"]}), "survey").spent["scores"] == exactly(1)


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
    bill = scene.spend(OPPOSITE, scene.starts(kind)[0][0])
    # Only a model whose terms are centred sets its own pace.
    assert_tight(bill, statistics, ["feedback"] * ("mean" in statistics))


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
    bill = scene.spend(OPPOSITE, 600)
    assert_tight(bill, statistics_of(bill, "pure"), ["feedback"])
    assert scene.spend(REJECTED, 600).spent["feedback"] == exactly(1)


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


@pytest.mark.parametrize("last_batch", [10, 64])
@pytest.mark.parametrize("scene", ["gaussian", "person", "topic", "learn_many"])
def test_empty_batches_spend_the_rest_of_the_last_batchs_band(scene, last_batch):
    assert at_the_end(SCENES[scene], last_batch).spent["gradient"] == exactly(1)


@pytest.mark.slow
@pytest.mark.parametrize("bands", [BANDS, DEFAULT_BANDS])
def test_learning_on_after_a_flush_spends_no_share_twice(bands):
    """The first flush ends a segment. A later one only closes a batch."""
    settings = {"bands": bands, "batch_size": 64}  # a batch that grew would leave the band unfilled
    scene = Scene(settings, drivers.learn_one, length=5760, tail=None).scripted(scaled=True)
    end = scene.starts("settled")[-1][-1] + 10
    drive = partial(drivers.learn_one, flush_after=[end, end, end + 200])
    scene = replace(scene, drive=drive, length=end + 64 * (bands + 1))
    before, after = (scene.spend(RELABELLED, place).spent for place in (end - 1, end))
    squares = band_coefficients(bands) ** 2
    assert before["gradient"] == exactly(squares[: 1 + LONGEST_TAIL].sum() / squares.sum())
    assert before["pairs"] == exactly(1) and after["gradient"] == exactly(1)


def test_empty_batches_end_each_pass():
    bill = at_the_end(SCENES["passes"], 10)
    assert len(bill.batches) == 2 and bill.spent["gradient"] == exactly(1)


@pytest.mark.parametrize(("last_batch", "releases"), [(10, 1), (64, 2)])
def test_empty_batches_spend_only_the_start_of_a_wide_sums_band(last_batch, releases, monkeypatch):
    """After a full batch, the batch that ends the input is itself empty."""
    monkeypatch.setattr("streamdp.privacy.mechanisms.TAIL_VALUES", 0)
    scene = Scene({"bands": DEFAULT_BANDS}, length=64 * (DEFAULT_BANDS + 20), tail=None)
    scene = replace(scene, length=scene.starts("settled")[-1][-1] + last_batch)
    squares = band_coefficients(DEFAULT_BANDS) ** 2
    spent = scene.spend(RELABELLED, scene.length - 1).spent["gradient"]
    assert spent == exactly(squares[: releases + SHORTEST_TAIL].sum() / squares.sum())


@pytest.mark.usefixtures("costly_histograms")
def test_empty_batches_keep_their_noise_when_the_share_rises():
    """The input ends with discovery, so they are all in the settled stage."""
    scene = SCENES["gaussian"]
    scene = replace(scene, length=scene.starts("settled")[0][0], tail=None)
    bill = scene.spend(RELABELLED, scene.length - 1)
    assert kind_of(bill.batches[0]) == "survey" and bill.spent["gradient"] == exactly(1)


@pytest.mark.parametrize("kind", ["survey", "late names"])
@pytest.mark.usefixtures("costly_histograms")
def test_a_band_keeps_its_noise_when_the_share_rises(kind):
    scene = SCENES["gaussian"].scripted(late_votes=kind == "late names")
    assert scene.spend(RELABELLED, scene.starts(kind)[-1][-1]).spent["gradient"] == exactly(1)


@pytest.mark.parametrize("kind", ["settled", "final"])
def test_a_band_goes_on_when_columns_are_dropped(kind):
    scene = SCENES["gaussian"].hand_paced() if kind == "final" else SCENES["gaussian"]
    bill = scene.spend(RELABELLED, scene.starts("survey")[0][0])
    final = scene.spend(RELABELLED, worst_place(scene, kind))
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


@pytest.mark.parametrize("kind", ["shapes", "names", "late names"])
def test_a_person_who_repeats_lone_names_has_fewer_of_them(kind):
    scene = SCENES["person"].scripted(late_votes=kind == "late names")
    pair = record(FAR, 1, "c", BALLOT), record(FAR, 1, "d", BALLOT)
    assert scene.spend(pair, scene.starts(kind)[0][0]).spent[LONE_NAMES] == exactly(1 / 3)


def test_names_beyond_the_ballot_cost_nothing():
    scene = SCENES["gaussian"]
    pair = record(FAR, 1, "c", 25 * BALLOT), record(FAR, 1)
    assert scene.spend(pair, scene.starts("names")[0][0]).spent[LONE_NAMES] == exactly(1)
