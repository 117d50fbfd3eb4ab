"""The command line, with a diary of the records in each batch, and of where each model came from.

The diary goes by a serial number inside each record, and looks at no offset. The process can also
be told to SIGKILL itself at a moment that nobody could hit from outside.
"""

import hashlib
import json
import os
import random
import signal
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from streamdp import cli
from streamdp.sensitive.design import HeldDesign
from streamdp.sensitive.held import HeldBatch
from streamdp.training.learner import Learner
from streamdp.training.lesson import BatchLesson
from streamdp.workers.link import Link

KILL_AMONG_STEPS, KILL_AFTER_CLAIM = signal.SIGUSR1, signal.SIGUSR2
_SERIAL = slice(len(b'{"n":'), len(b'{"n":') + 8)


def numbered(value, serial):
    return b'{"n":%8d,%b' % (serial, value[1:])


def model_mark(step, weights):
    return hashlib.sha256(b"%d %b" % (step, np.array(weights, float).tobytes())).hexdigest()


def update_mark(update):
    """Its noise tells it from any other over the same records. None if it holds no batch."""
    if not update.results:
        return None
    return model_mark(update.records, update.scores.sums.values)


class Diary:
    """What all the processes have written in a folder."""

    def __init__(self, folder):
        texts = [path.read_text() for path in folder.glob("*.diary")]
        # A kill may have cut the last line short.
        entries = [json.loads(line) for text in texts for line in text.split("\n")[:-1]]
        self.deaths = [entry["death"] for entry in entries if "death" in entry]
        self._batches = {each["update"]: each["serials"] for each in entries if "serials" in each}
        self._parents = {each["model"]: each for each in entries if "model" in each}

    def updates_behind(self, documents):
        updates = set()
        for model in {
            model_mark(each["step"], each["weights"]) for each in documents if each["step"]
        }:
            assert model in self._parents
            while entry := self._parents.get(model):
                model = entry["parent"]
                updates.add(entry["update"])
        return updates - {None}

    def uses(self, updates, records):
        """For each serial number, how many of these updates hold it."""
        serials = [serial for update in updates for serial in self._batches[update]]
        return np.bincount(serials, minlength=records)


def _before(owner, name, action):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        action(*arguments)
        return original(*arguments, **options)

    setattr(owner, name, wrapped)


def _watch(folder):
    file = os.open(folder / f"{os.getpid()}.diary", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    serials, asked, gradients = defaultdict(list), set(), []
    advance, apply, fatal_step = BatchLesson.advance, Learner.apply, random.randint(2, 9)

    def write(**entry):
        os.write(file, json.dumps(entry).encode() + b"\n")

    def die(where):
        write(death=where)
        os.kill(os.getpid(), signal.SIGKILL)

    def hold(batch, chunk, _):
        serials[batch] += [int(payload[_SERIAL]) for payload in chunk.payloads]

    def step(*_):
        gradients.append(None)
        if KILL_AMONG_STEPS in asked and len(gradients) == fatal_step:
            die("among the steps")

    def send(_, message, spans):
        if KILL_AFTER_CLAIM in asked and spans:
            die("after a claim")

    def advanced(lesson, **options):
        gradients.clear()
        if update := advance(lesson, **options):
            write(update=update_mark(update), serials=serials.pop(lesson._held))
        return update

    def applied(learner, update):
        parent = model_mark(learner.state.step, learner.weights)
        apply(learner, update)
        model = model_mark(learner.state.step, learner.weights)
        write(model=model, parent=parent, update=update_mark(update))

    _before(HeldBatch, "add", hold)
    _before(HeldDesign, "gradient", step)
    _before(Link, "send", send)
    BatchLesson.advance, Learner.apply = advanced, applied
    for number in KILL_AMONG_STEPS, KILL_AFTER_CLAIM:
        signal.signal(number, lambda number, _: asked.add(number))


if __name__ == "__main__":
    _watch(Path(sys.argv[sys.argv.index("--config") + 1]).parent)
    cli.main()
