"""The kind of field that docs/development.md adds, taken from that page."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "development.md"
(SOURCE,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)

_names = {"__name__": __name__}
exec(SOURCE, _names)
PathField = _names["PathField"]
