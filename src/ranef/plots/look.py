"""The one look of every plot, and the figure that keeps it."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any

import matplotlib as mpl
from matplotlib import dates, font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text
from noto_cjk_sans_jp_regular import FONT_PATH
from rich.cells import cell_len

from ranef.errors import RanefError
from ranef.runtime.text import printable

BLUE, RED, *_, SKY, INK = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#222222",
)
"""Okabe and Ito's, which colour-blind readers can tell apart."""
GREY, FAINT = "#666666", "#E4E4E4"
MARKERS = "osD^vPX"
WIDTH, DPI = 7.0, 150
BAND = 0.2
"""A band's opacity."""
LONGEST = 36
LINE = 0.16
"""The height of a line of text, in inches."""

font_manager.fontManager.addfont(str(FONT_PATH))
STYLE: dict[Any, Any] = {
    "font.family": ["DejaVu Sans", "Noto Sans CJK JP"],
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.offset_threshold": 6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    **{f"{side}tick.color": GREY for side in "xy"},
    **{f"{side}tick.labelsize": 8 for side in "xy"},
    "savefig.dpi": DPI,
}
_STYLING = RLock()
"""matplotlib's settings belong to the process."""


@contextmanager
def styled() -> Iterator[None]:
    with _STYLING, mpl.rc_context(STYLE):
        yield


class Picture(Figure):
    """A matplotlib figure. pyplot does not hold it, so it is freed with its last reference."""

    heading = note = ""
    """What it shows, and what its reader must know. A report sets these as its caption."""
    _shared_label: Text | None = None

    @classmethod
    def of(cls, height: float, heading: str, *notes: str) -> Picture:
        picture = cls((WIDTH, height), layout="constrained")
        picture.heading, picture.note = heading, " ".join(filter(None, notes))
        return picture

    def panels(self, count: int, across: int, **shared: Any) -> list[Axes]:
        across = min(count, across)
        grid = self.subplots(math.ceil(count / across), across, squeeze=False, **shared).ravel()
        for spare in grid[count:]:
            spare.remove()
        for last in grid[count - across : count]:
            last.tick_params(labelbottom=True)
        return list(grid[:count])

    def label_axes(self, x: str, y: str) -> None:
        """Once for all the panels."""
        if len(self.axes) == 1:
            self.axes[0].set(xlabel=x, ylabel=y)
        else:
            self.supylabel(y, size=9)
            self._shared_label = self.text(0.52, 0, x, ha="center", va="bottom", size=9)
            self._leave(0.0, 0.0)

    def key(self, entries: Sequence[tuple[Artist, str]], title: str | None = None) -> None:
        """A legend beside the panels."""
        handles, labels = zip(*entries, strict=True)
        self.legend(
            handles,
            [short(own, 24) for own in labels],
            title=title and short(title, 24),
            loc="outside right center",
            alignment="left",
        )

    @styled()
    def captioned(self) -> Picture:
        """Add the heading above the panels, and the note below."""
        heading, note = wrapped(self.heading, 80), wrapped(self.note, 118)
        top, bottom = 1.3 * LINE * len(heading) + 0.1, 0.85 * LINE * len(note) + 0.06
        width, inner = self.get_size_inches()
        self.set_size_inches(width, height := inner + top + bottom)
        self._leave(top, bottom)
        self.text(0.01, 1 - 0.06 / height, "\n".join(heading), va="top", size=11)
        self.text(0.01, 0.05 / height, "\n".join(note), va="bottom", size=7.5, color=GREY)
        return self

    def draw(self, renderer: RendererBase) -> None:
        with styled():  # ticks are made only now
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def show(self, warn: bool = True) -> None:
        """Open it in a window."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()

    def _leave(self, top: float, bottom: float) -> None:
        """Keep the panels clear of these margins, in inches, and of their shared label."""
        height = self.get_figheight()
        if self._shared_label is not None:
            self._shared_label.set_y((bottom + 0.04) / height)
            bottom += LINE + 0.04
        rect = 0, bottom / height, 1, 1 - (top + bottom) / height
        self.set_layout_engine(ConstrainedLayoutEngine(rect=rect))

    def _repr_png_(self) -> bytes:
        self.savefig(stream := io.BytesIO(), format="png", dpi=110)
        return stream.getvalue()


def series(number: int, count: int) -> dict[str, Any]:
    """The colour and marker of one of several. Beyond the palette, they run along viridis."""
    colour = (
        COLOURS[number]
        if count <= len(COLOURS)
        else mpl.colormaps["viridis"](0.92 * number / (count - 1))
    )
    return {"color": colour, "marker": MARKERS[number % len(MARKERS)]}


def key_above(axes: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    axes.legend(
        *zip(*entries, strict=True),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        borderaxespad=0,
    )


def swatch(**style: Any) -> Line2D:
    return Line2D([], [], **style)


def short(text: str, most: int = LONGEST) -> str:
    """A long label keeps both its ends, where labels differ."""
    text = printable(text)
    if cell_len(text) <= most:
        return text
    keep = max((most - 1) * len(text) // cell_len(text) // 2, 1)
    return f"{text[:keep]}\N{HORIZONTAL ELLIPSIS}{text[-keep:]}"


def wrapped(text: str, width: int) -> list[str]:
    """Chinese and Japanese letters count double."""
    return textwrap.wrap(
        text := printable(text), max(width * len(text) // max(cell_len(text), 1), 1)
    )


def categories(axes: Axes, labels: Sequence[str], inches: float) -> None:
    """Label the places 0, 1, ... along a horizontal axis that long, as far as there is room."""
    places = range(0, len(labels), math.ceil(len(labels) / max(inches / 0.2, 2)))
    texts = [short(labels[place], 20) for place in places]
    crowded = 0.07 * (max(map(cell_len, texts)) + 1) * len(texts) > inches
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    axes.set_xticks(places, texts, **slant)
    axes.set_xlim(-0.6, len(labels) - 0.4)


def calendar(axes: Axes, inches: float) -> None:
    """For days since 1970, along a horizontal axis that long."""
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(int(1.3 * inches), 5))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    labels = dates.ConciseDateFormatter(locator, show_offset=inches > 2.5)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(labels)
    axes.tick_params(axis="x", labelrotation=90 * (inches < 2))


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def read_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(labels, Mapping | None):
        raise RanefError(
            "labels must map names to the words to show, as in {'bmi': 'Body mass index'}."
        )
    return {str(name): str(own) for name, own in (labels or {}).items()}


def renamed(text: object, labels: Mapping[str, str]) -> str:
    return short(labels.get(str(text), str(text)), 80)


def logarithmic(axes: Axes, side: str) -> None:
    """With plain numbers at the ticks."""
    axes.set(**{f"{side}scale": "log"})
    axis = axes.xaxis if side == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    steps = (1.0, 2.0, 5.0) if high < 300 * low else (1.0,)
    axis.set_major_locator(
        ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
        if high < 6 * low
        else ticker.LogLocator(subs=steps)
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
