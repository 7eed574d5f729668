"""The summary of a result, which the terminal, --json, the report and Jupyter all show.

Each kind of result has a subclass in its own package, with its further fields and its own words.
All text is plain: the terminal and the HTML template each escape it.
"""

from collections.abc import Mapping
from typing import Any

from shoalkit.kinds import module_of
from shoalkit.results.summary.page import PageLayout
from shoalkit.results.summary.text import TextLayout


class Summary(TextLayout, PageLayout):
    """This class itself describes predicted labels."""

    @staticmethod
    def of(kind: str, values: Mapping[str, Any]) -> Summary:
        """The summary of this kind, from the values that `to_json` gives."""
        typed = Summary if kind == Summary.kind else module_of(kind, "summary").SUMMARY
        return typed.from_json(values)
