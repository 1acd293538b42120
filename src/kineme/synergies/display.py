"""`plot()` and the notebook display of the result classes.

Figures are drawn in `report`, a higher layer that loads matplotlib. A result class therefore only
names its plotting function, which is resolved on the first call, like an entry point.
"""

import html
import pkgutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DISPLAY_ROWS = 60  # The default of pandas.


class DisplayTable(NamedTuple):
    """What a notebook shows for a result.

    Attributes
    ----------
    title
        The caption.
    header
        The column titles.
    rows
        One value per column in each row. A float is shown with three decimals, and None as a dash.
    notes
        Paragraphs below the table.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()


class Displayable:
    """Base class of the results that have a figure and a notebook display.

    A subclass sets `_plot_function` and implements `_build_display_table`.
    """

    _plot_function: ClassVar[str]
    """The function that takes the result and returns a figure, as "package.module:name"."""

    def plot(self) -> "Figure":
        """Return a matplotlib figure, which a notebook displays and `savefig` writes."""
        create_figure = pkgutil.resolve_name("kineme.report.synergies.figure_output:create_figure")
        figure: Figure = create_figure(pkgutil.resolve_name(self._plot_function), self)
        return figure

    def _build_display_table(self) -> DisplayTable:
        """Return the main numbers of the result."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        """Return the HTML that Jupyter displays."""
        title, header, rows, notes = self._build_display_table()
        if len(rows) > _MAX_DISPLAY_ROWS:
            notes = [f"The first {_MAX_DISPLAY_ROWS} of {len(rows)} rows.", *notes]
        lines = [_format_row("th", header)]
        lines += [_format_row("td", row) for row in rows[:_MAX_DISPLAY_ROWS]]
        paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        return f"<p><b>{html.escape(title)}</b></p><table>{''.join(lines)}</table>{paragraphs}"


def _format_row(tag: str, values: Sequence[object]) -> str:
    """Return a table row with each of `values`, escaped, in an element named `tag`."""
    texts = (
        "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
        for value in values
    )
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"
