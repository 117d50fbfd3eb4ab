import sys
from contextlib import closing
from typing import Any

import click

from streamdp.cli.options import ANSWERS, FORMAT, settings_flags
from streamdp.cli.signals import stoppable
from streamdp.errors import SettingsError


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--config", metavar="FILE", envvar="STREAMDP_CONFIG", help="Its [input] and [scoring] are used."
)
@settings_flags([*ANSWERS, *FORMAT])
def predict(files: tuple[str, ...], config: str | None, **flags: Any) -> None:
    """Score the records of files, a folder or standard input, a JSON line each."""
    with stoppable():
        from streamdp.config import make_scoring_settings, read_toml
        from streamdp.scoring.answers import Answerer
        from streamdp.scoring.scorer import Scorer
        from streamdp.scoring.tally import Tally
        from streamdp.serving.model_source import fetch_document
        from streamdp.sources.columns import wanted_by
        from streamdp.sources.file import FileSource

        settings, scoring = make_scoring_settings(read_toml(config), **flags)
        if scoring.model is None:
            raise SettingsError("name the model with --model, or under [scoring]")
        document = fetch_document(scoring.model)
        tally = Tally()
        answerer = Answerer(document, scoring, Scorer(document, settings.input), tally)
        # Once it has freed a block this large, glibc reuses smaller ones instead of mapping each.
        bytes(8 << 20)
        wanted = wanted_by(document, answerer.watch.leading, also=scoring.keep)
        with closing(FileSource(files, settings.input, wanted)) as source:
            for chunk, decoder in source.read_all():
                sys.stdout.buffer.writelines(answerer.lines(chunk.payloads, decoder))
                sys.stdout.buffer.flush()
        answerer.watch.conclude(tally.counts())
