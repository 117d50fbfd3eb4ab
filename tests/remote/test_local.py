import json

import numpy as np
import pytest
from scipy import stats

from streamdp import Model, SettingsError, codec, local_report
from streamdp.pipeline import daemon_pipeline
from streamdp.schema.document import Document
from streamdp.sources.rejections import RejectionLog
from tests.harness import Run, accuracy, raw
from tests.support import sphere, streamdp, train


def server(**options):
    run = Run(**{"epsilon": 2, "delta": 0, "format": "reports", "features": raw(5)} | options)
    run.pipeline = daemon_pipeline(run.learner, RejectionLog(), None, {})
    return run


def report(record, model, epsilon=2, **options):
    return local_report(record, record.get("y"), model, epsilon=epsilon, **options)


def gradient(line):
    return np.array(json.loads(line)["update"]["gradient"]["values"])


@pytest.mark.slow
def test_the_daemon_learns_from_reports_on_a_pipe(tmp_path):
    config = tmp_path / "local.toml"
    config.write_text("[features]\n" + "".join(f'{name} = "raw"\n' for name in raw(5)))
    flags = ["--config", config, "--epsilon", 8, "--format", "reports", "--state", tmp_path / "s"]
    first = Model.from_json(json.dumps(train(*flags)))
    lines = [report(record, first, 8) for record in sphere(8000, 5)]
    done = streamdp("run", *flags, stdin="\n".join([*lines, "not a report"]))
    model = Model.from_json(done.stdout)
    assert model.records == 8001
    assert "record 8001 (line 8001): not a report" in done.stderr
    assert accuracy(model, sphere(2000, 5, seed=1)) > 0.85


@pytest.mark.parametrize("record", [{"x0": "Jane Roe", "y": 1}, {"x0": 1, "y": "what"}])
def test_a_bad_record_gives_pure_noise_at_the_owners_epsilon(record):
    model = server(epsilon=50).model
    lines = [report(record, model, 0.5) for _ in range(1500)]
    lengths = [np.linalg.norm(gradient(line)) for line in lines]
    assert stats.kstest(lengths, stats.gamma(6, scale=2 / 0.5).cdf).pvalue > 1e-7
    good = json.loads(report({"x0": 1, "y": 1}, model, 0.5))
    good["update"]["gradient"]["values"] = gradient(lines[0]).tolist()
    assert good == json.loads(lines[0])


@pytest.mark.parametrize("std", [-1, 0, 3, 1e3, 1e300])
def test_an_outsized_report_has_bounded_effect(std):
    run = server(keep=True)
    message = json.loads(report({"y": 1}, run.model))
    message["update"] |= {"records": 10**9, "gradient": {"values": [[1e308] * 6], "std": std}}
    run.feed([json.dumps(message).encode()]).flush()
    assert run.learner.state.records == 1
    assert (
        np.linalg.norm(run.updates[0].gradient.values)
        <= 1 + 3 * run.spec.report_noise * 6**0.5 + 1e-9
    )


def test_malformed_and_overspent_reports_add_nothing():
    run = server()
    good = report({"x0": 1, "y": 1}, run.model)
    lines = [good[:-5], good.replace("[[", "[[1,"), good.replace("[[", '[["x",'), "[" * 100_000]
    lines += [
        good.replace("[[", "[[1e999,"),
        good.replace("[[", "[[{},"),
        report({"y": 1}, run.model, 3),
    ]
    lines += [report({"y": 1}, run.model, delta=1e-6), report({"y": 1}, server(epsilon=3).model)]
    run.feed([line.encode() for line in lines] + [None]).flush()
    assert run.learner.state.records == len(lines) + 1
    assert not run.learner.weights.any()


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("encoder", {"hashed": [{"name": "hiv"}]}),
        ("training", {"weights": [[1.0]]}),
        ("training", {"weights": [[1e308] * 5]}),
    ],
    ids=["a field without weights", "too few weights", "weights that overflow"],
)
def test_a_hostile_model_cannot_make_a_report_fail_or_warn(part, change, recwarn):
    document = json.loads(server(intercept=False).model.to_json())
    document[part] |= change
    model = Model(codec.decode(json.dumps(document), Document))  # past the check on loading
    for record in {"x0": 1, "y": 1}, {"x0": 9, "x1": -9, "hiv": "yes", "y": 1}:
        assert gradient(report(record, model)).shape == (1, 5)
    assert not recwarn


def test_reports_need_declared_features_and_a_local_model():
    with pytest.raises(SettingsError, match="declare every feature"):
        server(features={"age": "number"})
    with pytest.raises(SettingsError, match="--format reports"):
        report({"y": 1}, Run(features=raw(5)).model)
