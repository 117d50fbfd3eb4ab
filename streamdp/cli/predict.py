import sys
from contextlib import closing
from typing import Any

import click

from streamdp.cli.options import FORMAT, settings_flags
from streamdp.cli.signals import stoppable


@click.command()
@click.argument("file", required=False)
@click.option("--model", "path", required=True, envvar="STREAMDP_MODEL", help="A model document.")
@click.option("--config", metavar="FILE", envvar="STREAMDP_CONFIG", help="Its [input] is used.")
@settings_flags(FORMAT)
def predict(file: str | None, path: str, config: str | None, **flags: Any) -> None:
    """Score the records of FILE or standard input, a JSON line each."""
    with stoppable():
        import msgspec

        from streamdp.config import make_input_settings, read_toml
        from streamdp.scoring.predictor import Predictor, load_document
        from streamdp.sources.file import FileSource

        document = load_document(path)
        settings = make_input_settings(read_toml(config) if config else {}, **flags)
        predictor = Predictor(document, settings)
        encode_lines = msgspec.json.Encoder().encode_lines
        with closing(FileSource(file, settings, expected=document.encoder.names)) as source:
            while not source.ended:
                for chunk in source.poll(1.0):
                    decoder = source.decoder()
                    assert decoder is not None
                    answers = predictor.answers(chunk.payloads, decoder)
                    sys.stdout.buffer.write(encode_lines(answers))
                    sys.stdout.buffer.flush()
