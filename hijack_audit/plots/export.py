"""Figures as files, with nothing fetched from the network."""

from pathlib import Path

import plotly.graph_objects as go

from hijack_audit.errors import InputError
from hijack_audit.files import write_atomic

FORMATS = ("svg", "pdf", "png", "html")


def save(figure: go.Figure, path: str | Path, width: int | None = None, height: int | None = None) -> Path:
    """Write a figure as SVG, PDF, PNG or HTML, by the suffix of `path`. All but HTML need Chrome or Chromium.

    Sizes are in CSS pixels, 96 to the inch. A PNG has three times as many each way.

    >>> import tempfile
    >>> from hijack_audit.plots import sample_complexity
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(sample_complexity(), f"{folder}/sizes.html").name
    'sizes.html'
    """
    path = Path(path).expanduser()
    kind = path.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name in .{', .'.join(FORMATS)}.")
    width, height = width or figure.layout.width, height or figure.layout.height
    if kind == "html":
        sized = go.Figure(figure).update_layout(width=width, height=height)
        return write_atomic(path, sized.to_html(config={"displaylogo": False}))
    options = {
        "format": kind,
        "width": width or 700,
        "height": height or 450,
        "scale": 3 if kind == "png" else 1,
    }
    return write_atomic(path, _render(figure, options))


def _render(figure: go.Figure, options: dict[str, object]) -> bytes:
    """`Figure.write_image` would load MathJax from a CDN, and let the browser call home."""
    import kaleido
    from choreographer.browsers import Chromium
    from kaleido.errors import ChromeNotFoundError

    class OfflineChromium(Chromium):
        def get_cli(self) -> list[str]:
            offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
            return [*super().get_cli(), *offline, "--no-proxy-server"]

    try:
        browser = {"mathjax": False, "browser_cls": OfflineChromium}
        return kaleido.calc_fig_sync(figure.to_dict(), opts=options, kopts=browser)
    except ChromeNotFoundError as error:
        raise InputError(
            "SVG, PDF and PNG export needs Chrome or Chromium. Install one, or name it in the environment "
            "variable BROWSER_PATH. HTML export needs neither."
        ) from error
