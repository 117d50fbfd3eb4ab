"""An operator who does ordinary things in any order, to the real loop, state and ledger."""

import itertools
import json
import random
import shutil
import tempfile
import uuid
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from streamdp import PrivacyError, codec
from streamdp.clock import SYSTEM_CLOCK, ManualClock
from streamdp.config import make_settings
from streamdp.daemon.loop import Daemon
from streamdp.daemon.stop import Stop
from streamdp.formats.jsonl import JsonDecoder
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import Pipeline, worker_batcher
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.gate import Gate
from streamdp.remote.updates import UpdateBatcher
from streamdp.schema.document import Document
from streamdp.schema.messages import NO_STAGE, Update
from streamdp.schema.spec import ModelSpec
from streamdp.sensitive.batching import RecordBatcher
from streamdp.sources.file import FileSource
from streamdp.sources.rejections import RejectionLog
from streamdp.sources.repeats import RepeatRule
from streamdp.state.origin import refuse_inherited_name
from streamdp.state.outputs import ModelFile, Output
from streamdp.state.store import Store
from streamdp.workers.link import seal
from streamdp.workers.starts import opening_claims
from tests.harness import raw
from tests.state.replays.memory import MemoryBrokers, MemorySource
from tests.state.replays.witness import Witness

INPUTS = "a", "b", "file"
LENGTH = 16  # of each input. Its record i is about person i.
MONTH, MONTHS = 24, 3  # a table's records come so many at a time: the shortest run that is kept
FIELDS = len(INPUTS) * LENGTH + MONTH * MONTHS
FATES = "killed before the commit", "acknowledgement lost", "killed before publishing"


states = "main", "main", "main", "spare"
groups = "g", "h"
topics = ("a",), ("b",), ("a", "b")
# Any two that overlap share an end. A stretch from the middle must be longer to be recognised.
exports = (0,), (2,), (0, 1), (1, 2), (0, 1, 2)
booleans = False, True
# How a run ends, and at which of its commits. The first is that of its start.
endings = *[None] * 9, *itertools.product(FATES, [0, 1, 1, 2])


ACTIONS = []
STEPS = 20


def action(when=lambda operator: True, **choices):
    """Lists a method of Operator, with the values that each of its arguments may take."""

    def listed(method):
        ACTIONS.append((method, when, choices))
        return method

    return listed


def play(number, *, capped):
    """The sequence with this number. Each has only some kinds of action, so that they meet often.

    Hypothesis would draw on the constants of all loaded modules, and so vary from run to run.
    """
    dice = random.Random(number)
    kinds = dice.sample(ACTIONS, dice.randint(3, len(ACTIONS)))
    print("sequence", number)  # shown, with its steps, if it fails
    with tempfile.TemporaryDirectory() as home:
        operator = Operator(Path(home), capped)
        for method, when, choices in dice.choices(kinds, k=STEPS):
            arguments = {name: dice.choice(values) for name, values in choices.items()}
            if when(operator):
                print(" ", method.__name__, arguments)
                method(operator, **arguments)


class Killed(Exception):
    pass


def records(name):
    first = INPUTS.index(name) * LENGTH
    return [json.dumps({f"x{first + i}": 1, "id": i, "y": 1}).encode() for i in range(LENGTH)]


def table(months):
    first = len(INPUTS) * LENGTH
    numbers = [first + MONTH * month + i for month in months for i in range(MONTH)]
    return [json.dumps({f"x{i}": 1, "id": i % LENGTH, "y": 1}).encode() for i in numbers]


@cache
def spec_for(capped, group=None, topics=(), workers=False, origin=None, batch_size=1):
    settings = {"epsilon": 1e8, "delta": 0, "quality_share": 0, "label": "y", "intercept": False}
    settings |= {"batch_size": batch_size, "step_size": 1e-3, "momentum": 0, "averaging": "none"}
    settings |= {"person": "id", "max_per_person": 1} if capped else {}
    settings |= {"updates_topic": f"{group}-updates"} if workers else {}
    settings |= {"group": group, "topics": topics, "from_beginning": True, "publish_interval": 0}
    return ModelSpec(make_settings(features=raw(FIELDS), warm_start=origin, **settings))


class Run(Output):
    """One `streamdp run`, which ends as it is told to."""

    def __init__(self, witness, runs, ending):
        self._witness, self._runs = witness, runs
        self._fate, self._commits_left = ending or (None, -1)
        self.model = None

    def play(self, folder, source, spec):
        confirm = source.confirm

        def confirm_or_die(ledger):
            self._commits_left -= 1
            self._die_if("killed before the commit")
            confirm(ledger)
            self._die_if("acknowledgement lost")
            return True

        source.confirm = confirm_or_die
        with closing(source), closing(Store(folder)) as store, suppress(Killed, PrivacyError):
            outputs, clock = [self, ModelFile(folder)], SYSTEM_CLOCK
            daemon = Daemon(store, DaemonStatus(spec), outputs, source, Stop(clock), clock)
            self._watch(daemon.learner)
            daemon.run(Pipeline(self._batcher(daemon, store, spec), daemon.learner))

    def publish(self, document):
        model = codec.decode(document, Document)
        sums = self._witness.sums_in(model.weights)
        self._witness.note_confirmed(sums)
        self._die_if("killed before publishing")
        self.model = model
        self._witness.expose(sums, self._runs)

    def _die_if(self, fate):
        if (self._fate, self._commits_left) == (fate, -1):
            raise Killed

    def _watch(self, learner):
        apply, kafka = learner.apply, learner.spec.settings.kafka

        def watched(update):
            if update.gradient and not kafka.updates_topic:
                self._witness.note_sum(update, kafka.group)
            before = learner.weights.copy()
            apply(update)
            self._witness.note_step(before, update, learner.weights)

        learner.apply = watched

    def _batcher(self, daemon, store, spec):
        if spec.settings.kafka.updates_topic:
            return UpdateBatcher(daemon.learner, daemon.offsets, RejectionLog())
        clock, entropy = ManualClock(), Entropy(self._runs[-1])
        gate = Gate(spec.plan, store, store, clock) if spec.plan.counts_keys else None
        return RecordBatcher(spec, daemon.learner.lesson, entropy, RejectionLog(), clock, gate)


class Operator:
    def __init__(self, home, capped):
        self.home = home
        self.brokers = MemoryBrokers({topic: records(topic) for topic in "ab"})
        self.runs = {"main": (), "spare": ()}  # that each folder has been through
        self.groups = {}  # where each folder last published
        self.numbers = itertools.count()
        self.exported, self.capped = 0, capped
        self.renames = not capped  # under a cap, a repeat is no slip
        self.witness = Witness(lambda i: f"person {i % LENGTH}" if capped else f"record {i}")

    @action(state=states, group=groups, first=topics, second=topics, ending=endings)
    def change_the_group(self, state, group, first, second, ending):
        """As the docs say to: with a last run as one process in the old group."""
        self.run_on_kafka(state, self.groups.get(state, group), first, None)
        self.run_on_kafka(state, group, second, ending)

    @action(state=states, group=groups, topics=topics, ending=endings)
    def run_on_kafka(self, state, group, topics, ending):
        spec = spec_for(self.capped, group, topics)
        self._run(state, MemorySource(self.brokers, spec.settings, 1), spec, ending)

    @action(group=groups, topics=topics, ending=endings)
    def fail_over(self, group, topics, ending):
        self.run_on_kafka("main", group, topics, ending)
        self.run_on_kafka("spare", group, topics, None)

    @action(state=states, newest_first=booleans, ending=endings)
    def run_on_a_fresh_export(self, state, newest_first, ending):
        self.exported += 1
        lines, path = records("file")[: self.exported], self.home / "export.jsonl"
        path.write_bytes(b"".join(line + b"\n" for line in lines[:: -1 if newest_first else 1]))
        spec = spec_for(self.capped)
        source = FileSource([str(path)], spec.settings.input, stream="append/x", stored=True)
        start = source.start  # `streamdp run` looks at the name before it starts the source
        source.start = lambda old, new: refuse_inherited_name(new or old, "x") or start(old, new)
        self._run(state, source, spec, ending)

    @action(
        when=lambda self: self.renames,
        state=states,
        months=exports,
        newest_first=booleans,
        ending=endings,
    )
    def append_an_export_under_a_new_name(self, state, months, newest_first, ending):
        self._append(state, months, newest_first, ending)

    @action(
        when=lambda self: self.renames and (self.home / "main/model.json").exists(),
        months=(None, None, (0,), (0, 1)),
        group=groups,
        topics=topics,
    )
    def start_over_from_the_old_folder(self, months, group, topics):
        """The new state takes the old one's place, unless it is refused."""
        shutil.rmtree(self.home / "new", ignore_errors=True)
        self.runs["new"], origin = self.runs["main"], str(self.home / "main")
        if months:
            run = self._append("new", months, False, None, origin)
        else:
            spec = spec_for(False, group, topics, origin=origin)
            run = self._run("new", MemorySource(self.brokers, spec.settings, 1), spec, None)
        if run.model and run.model.records:
            self._copy("new", "main")
            self.groups["main"] = self.groups.get("new", group)

    @action(
        when=lambda self: not self.capped,
        state=states,
        group=groups,
        topics=topics,
        ending=endings,
        heard=booleans,
    )
    def run_with_a_worker(self, state, group, topics, ending, heard):
        """Unless it is `heard`, the worker's sums come after the learner has stopped."""
        spec = spec_for(False, group, topics, workers=True)

        def learn(ending):
            source = MemorySource(self.brokers, spec.settings, 1000)
            return self._run(state, source, spec, ending)

        if model := learn(None if heard else ending).model:
            self._work(spec, model, self.runs[state])
        if heard:
            learn(ending)

    @action(source=states)
    def back_up(self, source):
        self._copy(source, "backup")

    @action(when=lambda self: "backup" in self.runs, target_state=states)
    def restore(self, target_state):
        self._copy("backup", target_state)

    @action(group=groups)
    def lose_the_offsets(self, group):
        self.brokers.committed[group].clear()
        self.witness.forget(group)

    def _append(self, state, months, newest_first, ending, origin=None):
        lines, path = table(months), self.home / "table.jsonl"
        path.write_bytes(b"".join(line + b"\n" for line in lines[:: -1 if newest_first else 1]))
        spec = spec_for(False, origin=origin, batch_size=MONTH)
        options = {"stream": f"append/{next(self.numbers)}", "repeats": RepeatRule()}
        source = FileSource([str(path)], spec.settings.input, stored=True, **options)
        return self._run(state, source, spec, ending)

    def _copy(self, source, target):
        shutil.rmtree(self.home / target, ignore_errors=True)
        (self.home / source).mkdir(exist_ok=True)
        shutil.copytree(self.home / source, self.home / target)
        self.runs[target] = self.runs[source]

    def _run(self, state, source, spec, ending):
        self.runs[state] += (next(self.numbers),)
        run = Run(self.witness, self.runs[state], ending)
        run.play(self.home / state, source, spec)
        if run.model and (group := spec.settings.kafka.group):
            self.groups[state] = group
        return run

    def _work(self, spec, model, runs):
        """A worker's assignment, with one sum from each partition."""
        kafka, brokers = spec.settings.kafka, self.brokers
        partitions, assignment = brokers.partitions(kafka.topics), uuid.uuid4().hex
        opening = opening_claims(
            brokers,
            partitions,
            partitions,
            commits=brokers.commits(kafka.group),
            claims=brokers.claims(kafka.group),
            learned=model.offsets,
            from_beginning=True,
        )

        def claim_and_send(update, spans):
            ends = {stream: end for stream, (_, end) in spans.items()}
            brokers.claimed[kafka.group] += [replace(opening[s], offset=ends[s]) for s in ends]
            brokers.commit(kafka.group, ends, assignment)
            brokers.logs[kafka.updates_topic].append(seal(spec, model.id, update, spans))

        starts = {stream: (claim.offset, claim.offset) for stream, claim in opening.items()}
        claim_and_send(Update(0, NO_STAGE, model.step), starts)
        entropy = Entropy(next(self.numbers))
        batcher = worker_batcher(spec, lambda: model, entropy, RejectionLog(), ManualClock())
        for stream, partition in partitions.items():
            chunk = brokers.read(partition, opening[stream].offset, 1)
            for update, spans in batcher.feed(chunk, JsonDecoder()):
                claim_and_send(update, spans)
                self.witness.expose([self.witness.note_sum(update, kafka.group)], runs)
