"""The sheet that every picture is drawn on: a title above, and the forecast's comment below."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentcast.plots.styles import INK, MUTED

DPI = 130
_HEADER = 0.85
_CAPTION_LINE = 0.16


class Page:
    """Sizes are in inches, and positions run from the top left corner under the title."""

    def __init__(
        self, width: float, height: float, title: str, subtitle: str, caption: str
    ) -> None:
        lines = textwrap.wrap(caption, int(width * 15), max_lines=6)
        self._width = width
        self._height = _HEADER + height + _CAPTION_LINE * len(lines) + 0.1
        self.figure = Figure((width, self._height), DPI)
        size = min(14, width * 115 / max(len(title), 1))
        self.text(0.55, -0.65, title, fontsize=size, fontweight="bold", color=INK)
        self.text(0.55, -0.35, subtitle, fontsize=9.5, color=MUTED)
        self.text(0.55, height, "\n".join(lines), fontsize=8, color=MUTED, fontstyle="italic")

    def text(self, left: float, top: float, text: str, **style: object) -> None:
        # Station names and comments are the user's, and a `$` in them is not mathematics.
        x, y = left / self._width, 1 - (_HEADER + top) / self._height
        self.figure.text(x, y, text, fontdict={"va": "top", **style}, parse_math=False)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (_HEADER + top + height) / self._height
        return self.figure.add_axes(
            (left / self._width, bottom, width / self._width, height / self._height)
        )
