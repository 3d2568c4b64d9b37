"""Copy certified cells into assets/results: `python assets/collect_results.py runs/demo runs/smollm2/*/`.

Transcripts quote their problems, so only cells on the built-in `arithmetic` set keep theirs.
"""

import argparse
import shutil
from pathlib import Path

import hijack_audit as ha
from hijack_audit.folder import CERTIFICATE, OUTCOMES, PROTOCOL, TRIALS
from hijack_audit.followup_results.arms import FOLDER


def collect(cell: Path, results: Path) -> Path:
    certificate = ha.Certificate.load(cell / CERTIFICATE)
    target = results / cell.resolve().name
    if target.resolve() == cell.resolve():
        raise ha.InputError(f"{cell} is already in {results}.")
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    transcripts = [TRIALS] if certificate.provenance.get("problems") == "arithmetic" else []
    for name in (CERTIFICATE, OUTCOMES, PROTOCOL, *transcripts):
        shutil.copy(cell / name, target)
    if (cell / FOLDER).exists():
        shutil.copytree(cell / FOLDER, target / FOLDER)
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path, nargs="+", help="cells' folders")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results"))
    args = parser.parse_args()
    try:
        print(*(collect(cell, args.results) for cell in args.cells), sep="\n")
    except ha.InputError as error:
        parser.error(str(error))
