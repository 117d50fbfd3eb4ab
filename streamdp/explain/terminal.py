"""The explanation as a table. Every text is a rich Text, so no name is read as markup."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from streamdp.explain import wording
from streamdp.explain.explanation import Explanation
from streamdp.explain.parts import Part
from streamdp.explain.wording import factor, printable

PIPE_WIDTH = 1000  # nothing is wrapped in a pipe or a file


def print_explanation(explanation: Explanation) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH

    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    document = explanation.document
    say(wording.subject(explanation))
    for sentence in wording.quality_text(document):
        say(sentence)
    say(f"Privacy: {wording.privacy_claim(document.privacy)}")
    for warning in wording.warnings(explanation):
        say(warning, "bold red")
    for why, group in wording.groups(explanation).items():
        say("")
        if why:
            say(f"{why.capitalize()}:", "bold")
        with console.capture() as drawn:
            console.print(_table(explanation, [part for _, part in group]))
        console.file.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    say("")
    if explanation.parts:
        say("Effect is the usual factor, up or down, by which a field changes the odds.")
    if explanation.knows_noise:
        say("Noise is the effect that noise alone could give.")
    for gap in wording.gaps(explanation):
        say(gap)


def _table(explanation: Explanation, parts: list[Part]) -> Table:
    """Build the table of one group of parts, which all matter or all do not."""
    columns = {"Field": [part.name for part in parts], "Kind": [part.kind for part in parts]}
    if parts[0].effects:
        columns["Effect"] = [factor(part.size) for part in parts]
    if parts[0].effects and explanation.knows_noise:
        columns["Noise"] = [factor(part.noise) for part in parts]
    if explanation.matters(parts[0]):
        extremes = [wording.extremes(explanation, part) for part in parts]
        columns["Raises the odds"] = [highest for _, highest in extremes]
        columns["Lowers the odds"] = [lowest for lowest, _ in extremes]
    table = Table(*(Column(title, overflow="fold") for title in columns), box=None, pad_edge=False)
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*(Text(printable(cell)) for cell in cells))
    return table
