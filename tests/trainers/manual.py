"""The code of docs/trainers.md, which needs packages that the other pages do without."""

import re

from tests.support import ROOT


def run_section(title):
    """Run the blocks under one heading, and return the names that they define."""
    page = (ROOT / "docs" / "trainers.md").read_text()
    section = page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    names = {}
    exec("\n".join(re.findall(r"^```python[^\n]*\n(.*?)^```", section, re.M | re.S)), names)
    return names
