"""The daemon's own decisions, over a source that is played from a script."""

import json
from contextlib import closing
from functools import partial

import pytest
from msgspec.structs import replace

from streamdp import PrivacyError
from streamdp.clock import SYSTEM_CLOCK
from streamdp.config import make_settings
from streamdp.daemon.loop import Daemon
from streamdp.daemon.stop import Stop
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import memory_pipeline
from streamdp.schema.messages import Update
from streamdp.schema.spec import ModelSpec
from streamdp.sources.ledger import FileEntry, Framing, KafkaEntry
from streamdp.state.store import Store, read_checkpoint
from tests.daemon.scripted import Script
from tests.harness import raw


def run(folder, source, greeted=False, **options):
    settings = {"epsilon": 1, "label": "y", "features": raw(3), "batch_size": 10} | options
    status = DaemonStatus(ModelSpec(make_settings(**settings)))
    with closing(Store(folder)) as store:
        daemon = Daemon(store, status, [], source, Stop(SYSTEM_CLOCK), SYSTEM_CLOCK)
        if greeted:
            daemon.learner.apply(Update(0, -1, 0))
        daemon.run(memory_pipeline(daemon.learner))
    return daemon.learner.state


@pytest.mark.parametrize(("pause", "steps"), [("idle", 2), ("held", 1)])
def test_only_a_quiet_source_has_its_batch_cut_short(tmp_path, pause, steps):
    source = Script(400, pause, pause, 600)
    assert run(tmp_path, source, flush_after=1e-9, batch_size=1000).step == steps


def test_a_move_to_or_from_workers_takes_a_new_id(tmp_path):
    modes = [None, None, "updates", "updates", None]
    ids = [run(tmp_path, Script(10), updates_topic=mode).id for mode in modes]
    assert ids[0] == ids[1] != ids[2] == ids[3] != ids[4] != ids[0]


def test_a_learner_that_has_answered_a_worker_keeps_its_budget(tmp_path):
    run(tmp_path, Script(), greeted=True, epsilon=8, updates_topic="updates")
    with pytest.raises(PrivacyError, match="epsilon"):
        run(tmp_path, Script(), epsilon=9, updates_topic="updates")
    run(tmp_path, Script(), epsilon=0.1, updates_topic="updates")
    assert json.loads(bytes(read_checkpoint(tmp_path).document))["privacy"]["epsilon"] == 8


def test_an_entry_is_kept_until_its_source_changes_it(tmp_path):
    files = {"input/": FileEntry(Framing("csv", None, None, False), b"key", b"digest")}
    for changes in {"files": files, "kafka": KafkaEntry(workers="g")}, {"kafka": KafkaEntry()}:
        source = Script(10)
        source.annotate = partial(replace, **changes)
        run(tmp_path, source)
    stored = read_checkpoint(tmp_path).ledger
    assert stored.files == files and not stored.kafka.workers
