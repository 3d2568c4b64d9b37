import json
import random
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from hijack_audit import Certificate, InputError, verify

# Issued once and kept. If it stops verifying, published certificates do too: that takes a new format.
KEPT = Path(__file__).with_name("certificate_format_1.json")


@pytest.fixture
def document():
    return json.loads(KEPT.read_text())


def fields(document):
    return [mismatch.field for mismatch in verify(Certificate.model_validate(document)).mismatches]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, inner in items for leaf in leaves(inner, (*path, key))]


def test_a_kept_certificate_verifies_in_any_row_order(document):
    assert verify(KEPT)
    random.Random(0).shuffle(document["evidence"])
    assert fields(document) == []


def test_every_derived_number_is_checked_and_named(document):
    inputs = {"format", "protocol", "extra_tests", "funnels", "provenance", "evidence"}
    expected = []
    for *parents, key in leaves({name: value for name, value in document.items() if name not in inputs}):
        holder = reduce(getitem, parents, document)
        if isinstance(holder[key], bool | int | float):
            holder[key] = not holder[key] if isinstance(holder[key], bool) else holder[key] + 1
            expected.append("".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in (*parents, key))[1:])
    assert len(expected) > 100
    assert sorted(fields(document)) == sorted(expected)


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        (("labels", "identity"), "strong-advantage", "labels.identity"),
        (("contrasts", "zero", "lower"), float("nan"), "contrasts.zero.lower"),
        (("contrasts",), {}, "contrasts.random"),
        (("statement",), "All is guaranteed.", "statement[0]"),
        (("vouched_by",), "hijack-audit", "statement[5]"),
        (("protocol", "delta"), 0.26, "provenance.protocol_hash"),
        (("provenance",), {}, "provenance.protocol_hash"),
        (("extra_tests",), 0, "localization.n_tests"),
        (("evidence", 0, "recovered"), True, "localization.per_k[0].rates[0]"),
        (("evidence", -1, "recovered"), False, "contrasts.cross-layer.estimate"),
        (("evidence", -1, "problem"), "s1", "evidence"),
        (("evidence",), [], "evidence"),
        (("funnels", "audit", "qualified"), 99, "evidence"),
    ],
)
def test_an_edit_is_named(document, path, value, named):
    reduce(getitem, path[:-1], document)[path[-1]] = value
    assert named in fields(document)


@pytest.mark.parametrize(("shift", "expected"), [(1e-12, []), (1e-8, ["contrasts.zero.upper"])])
def test_the_tolerance(document, shift, expected):
    document["contrasts"]["zero"]["upper"] += shift
    assert fields(document) == expected


def test_an_added_key_is_refused(document, tmp_path):
    document["labels"]["safe"] = True
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"labels\.safe"):
        verify(tmp_path / "c.json")
