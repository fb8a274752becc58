"""A page of the report, in place of the Bokeh figures that dask returns."""

import html
import os
from typing import Any


class Figure:
    """A notebook shows it."""

    def __init__(self, story: dict[str, Any], filename: str | os.PathLike[str] | None) -> None:
        from tidemill.dashboard.document import save_report

        self._story = story
        if filename is not None:
            save_report(story, filename)

    def _repr_html_(self) -> str:
        from tidemill.dashboard.document import document

        style = "width:100%;height:640px;border:0"
        return f'<iframe style="{style}" srcdoc="{html.escape(document(self._story))}"></iframe>'

    def __repr__(self) -> str:
        return f"<The report's page {self._story['first_page']!r}, for a notebook to show>"
