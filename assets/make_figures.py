"""Draw the README's figures from the certificates in assets/results. Needs Chrome or Chromium.

Run `python assets/make_figures.py`. The single-cell figures show the cell named by `--cell`.
"""

import argparse
from pathlib import Path

import hijack_audit as ha
from hijack_audit.settings import unknown

ASSETS = Path(__file__).parent


def make_figures(results: Path, out: Path, cell: str | None = None) -> list[Path]:
    files = sorted(results.glob("*/certificate.json"))
    certificates = {file.parent.name: ha.Certificate.load(file) for file in files}
    if not certificates:
        raise ha.InputError(f"No folder in {results} holds a certificate.json.")
    cell = cell or max(certificates, key=lambda name: (name == "demo", certificates[name].n_audit))
    if cell not in certificates:
        raise unknown(cell, list(certificates), "cell")
    figures = {
        "heatmap": ha.plots.heatmap(certificates[cell]),
        "band": ha.plots.band_profile(certificates[cell]),
        "sources": ha.plots.recovery(certificates[cell]),
        "contrasts": ha.plots.contrasts(certificates[cell]),
        "heatmaps": ha.plots.heatmaps(certificates),
        "typology": ha.plots.typology(certificates, paper=True),
    }
    return [ha.plots.save(figure, out / f"{name}.png") for name, figure in figures.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ASSETS / "results", help="a folder of cells' folders")
    parser.add_argument("--out", type=Path, default=ASSETS / "figures")
    parser.add_argument("--cell", help="default: demo, or else the first cell with the largest audit")
    try:
        print(*make_figures(**vars(parser.parse_args())), sep="\n")
    except ha.InputError as error:
        parser.error(str(error))
