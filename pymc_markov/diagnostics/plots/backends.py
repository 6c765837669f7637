"""What ArviZ's plotting backends lack: images, and text that is shown as it is written."""

import html
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.text import Text

type Extent = tuple[float, float, float, float]
"""Left, right, bottom and top. The first row of an image is at the bottom."""


class Extras(NamedTuple):
    """One backend's way to do each thing."""

    image: Callable[[np.ndarray, Extent, Any], Any]
    """Draws an RGBA array of bytes."""
    escape: Callable[[str], str] = str
    square: Callable[[Any], Any] = lambda _: None
    """Gives both axes of a panel one scale."""
    marker_size: Callable[[float], float] = float
    """Converts a marker's area."""
    finish: Callable[[Any], None] = lambda _: None
    figure_kwargs: tuple[tuple[str, Any], ...] = ()


def _matplotlib_image(pixels: np.ndarray, extent: Extent, target: Any) -> Any:
    target.grid(False)
    return target.imshow(pixels, extent=extent, origin="lower", aspect="auto", interpolation="none")


def _plotly_image(pixels: np.ndarray, extent: Extent, target: Any) -> Any:
    left, right, bottom, top = extent
    dx, dy = (right - left) / pixels.shape[1], (top - bottom) / pixels.shape[0]
    target.add_image(
        z=pixels, colormodel="rgba256", x0=left + dx / 2, dx=dx, y0=bottom + dy / 2, dy=dy
    )
    target.update_yaxes(scaleanchor=False)
    return target.figure.data[-1]


def _bokeh_image(pixels: np.ndarray, extent: Extent, target: Any) -> Any:
    left, right, bottom, top = extent
    packed = np.ascontiguousarray(pixels).view(np.uint32)[..., 0]
    return target.image_rgba([packed], x=left, y=bottom, dw=right - left, dh=top - bottom)


def _plotly_square(target: Any) -> None:
    axes = target.figure.get_subplot(target.row, target.col)
    axes.xaxis.update(constrain="domain")
    axes.yaxis.update(constrain="domain", scaleanchor=axes.yaxis.anchor)


def _bokeh_square(target: Any) -> None:
    width, height = (span.end - span.start for span in (target.x_range, target.y_range))
    target.frame_height = round(0.8 * target.height)
    target.frame_width = round(target.frame_height * width / height)


def _record_image(pixels: np.ndarray, extent: Extent, target: list) -> Any:
    target.append({"function": "image", "pixels": pixels, "extent": extent})
    return target[-1]


def _add_fallback_fonts(figure: Any) -> None:
    """Matplotlib draws a box for a character that its font lacks, unless told of another font."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            own = font_manager.findfont(text.get_fontproperties())
            missing = {c for c in text.get_text() if not _has_glyph(own, c) and c.isprintable()}
            families = sorted(filter(None, set(map(_family_with, missing))))
            text.set_fontfamily([*text.get_fontfamily(), *families])


def _has_glyph(path: str, character: str) -> bool:
    return bool(font_manager.get_font(path).get_char_index(ord(character)))


@cache
def _family_with(character: str) -> str | None:
    # Matplotlib's own last resort has a placeholder for every character.
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    fonts.sort(key=lambda font: ("Sans" not in font.name, font.weight != 400))
    return next((font.name for font in fonts if _has_glyph(font.fname, character)), None)


EXTRAS = {
    "matplotlib": Extras(
        _matplotlib_image,
        escape=lambda text: text.replace("$", r"\$"),
        square=lambda target: target.set_aspect("equal"),
        finish=_add_fallback_fonts,
        figure_kwargs=(("layout", "compressed"),),
    ),
    "plotly": Extras(
        _plotly_image,
        escape=lambda text: html.escape(text, quote=False).replace("$", "&#36;"),
        square=_plotly_square,
    ),
    "bokeh": Extras(
        _bokeh_image,
        # A zero-width space breaks up the delimiters of mathematics.
        escape=lambda text: text.replace("$", "$\u200b").replace("\\", "\\\u200b"),
        square=_bokeh_square,
        marker_size=lambda area: 1.3 * area**0.5,
    ),
    "none": Extras(_record_image),
}
