"""Which rows of a user's table can be problems. None is dropped in silence, and no number is guessed."""

import re
import unicodedata
import warnings

import pandas as pd

from hijack_audit.errors import InputError
from hijack_audit.tasks.answers import read_gold

MAX_QUESTION_CHARACTERS = 20_000
MAX_PROBLEMS = 500_000

# Answers that read one way in English, and another way where the comma is the decimal mark.
_COMMA_DECIMAL = r"[\d. ]*\d,(?:\d\d?|\d{4,})|0,\d+|\d+(?:\.\d{3}){2,}|\d+\.\d{3},\d+"
_POINT_THOUSANDS = r"[1-9]\d{0,2}\.\d{3}"
# A minus in an accountant's style, or else a formula.
_ACCOUNTING = r"\(\$?[\d.]+\)|[\d.,]+-"
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")


def usable_rows(table: pd.DataFrame, where: str, skip: bool) -> list[tuple[str, tuple[str, str, str]]]:
    """Each usable row's place, with its id, question and gold answer. Others raise, or with `skip` warn."""
    if len(table) > MAX_PROBLEMS:
        raise InputError(f"{where} is over the limit of {MAX_PROBLEMS:,} rows. Use a part of it.")
    # Among LaTeX answers "2,1" is a list. Semicolons suggest a spreadsheet that writes 1234 as "1.234".
    doubtful = [] if any("\\" in cell for cell in table["answer"]) else [_COMMA_DECIMAL, _ACCOUNTING]
    doubtful += [_POINT_THOUSANDS] if table.attrs.get("separator") == ";" else []
    rows, faults = [], []
    for number, row in zip(table.index, table.to_dict("records"), strict=True):
        question, cell = unicodedata.normalize("NFC", row["question"]), row["answer"].translate(_WIDE_DIGITS)
        place, gold = f"{table.index.name or 'row'} {number}", read_gold(cell) or ""
        if fault := _fault(question, cell, gold, doubtful):
            faults.append(f"{place} {fault}")
        else:
            rows.append((place, (row.get("id", ""), question, gold)))
    if faults:
        listed = "; ".join(faults[:5]) + (f"; and {len(faults) - 5} more" if len(faults) > 5 else "")
        report = f"{where}: {len(faults)} of {len(table)} rows cannot be used: {listed}."
        if not skip:
            raise InputError(f"{report} Mend them, or put ':skip_unusable=true' after the name.")
        warnings.warn(f"{report} They are left out.", stacklevel=2)
    if not rows:
        raise InputError(f"{where} holds no problems. Add rows with a question and an answer.")
    return rows


def _fault(question: str, cell: str, gold: str, doubtful: list[str]) -> str | None:
    if not question:
        return "has no question"
    if len(question) > MAX_QUESTION_CHARACTERS:
        return f"has a question over the limit of {MAX_QUESTION_CHARACTERS:,} characters"
    if not gold:
        return f"has no usable answer ({cell!r:.40})"
    if len(cell) < 50 and any(
        re.fullmatch(form, cell.lstrip("-−").strip("$€£% \u00a0")) for form in doubtful
    ):
        return f"has the ambiguous answer {cell!r} (write a number as 1234 or -1.2340, a list as '1, 2')"
    return None
