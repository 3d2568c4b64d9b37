import json
from pathlib import Path

import jsonschema
import pytest

from hijack_audit import Certificate, Hook, InputError, Protocol, certify, verify
from hijack_audit.certificate import certify_transfer
from hijack_audit.outcomes import Funnel
from tests.stats.made_up import HOOK, QUICK, audit, certificate, grid

SCHEMA = Path(__file__).parents[2] / "docs" / "certificate.schema.json"


def quick(**settings):
    return Protocol(resamples=499, **settings)


def test_the_file_has_the_published_keys_and_loads_back(tmp_path):
    issued = certificate(provenance={"model": "m"}, funnels={"audit": Funnel(400, 300, 5, 100)})
    document = json.loads(issued.save(tmp_path / "c.json").read_text())
    jsonschema.validate(document, json.loads(SCHEMA.read_text()))
    assert (document["format"], document["hook"]) == (1, {"layer": 4, "k": 1})
    assert document["labels"] == {
        "identity": "identity-light",
        "magnitude": "strong",
        "layer_sensitive": True,
    }
    assert document["contrasts"]["zero"]["estimate"] == 0.5
    assert document["provenance"]["protocol_hash"] == issued.protocol.digest(HOOK)
    assert Certificate.load(tmp_path / "c.json") == issued
    assert issued.audit.rates == audit().rates and (issued.grid.rates == grid().rates).all()
    assert issued.to_frame().shape == (6, 5)
    assert repr(issued).startswith("Certificate at layer 4, K = 1: identity-light")


def test_the_published_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == Certificate.json_schema(), "see docs/certificates.md"


@pytest.mark.parametrize(
    ("outcomes", "settings", "said"),
    [
        (audit(), {}, "The author, not hijack-audit, vouches"),
        (audit(), {}, "Guaranteed, for problems that qualify: the chance of any false claim is at most 20%"),
        (audit(), {"method": "paper"}, "That level is nominal"),
        (audit(random=45), {}, "does beat random noise"),
        (audit(clean=25, random=25), {}, "identity-light uninformative"),
        (audit(n=70), {}, "AUDIT had only 70 of the 100 problems"),
        (audit(), {"n_select": 40}, "SELECT had only 30 of the 40 problems"),
        (audit(none=2), {}, "2 of 100 unpatched runs recovered"),
        (audit(hook=Hook(layer=5, k=1)), {"hook": Hook(layer=5, k=1)}, "pre-registered"),
    ],
)
def test_the_statement_says_what_a_reader_must_know(outcomes, settings, said):
    issued = certify(grid(), outcomes, quick(**settings))
    assert said in issued.statement
    assert verify(issued).ok


def test_a_plain_result_carries_no_cautions():
    statement = certify(grid(), audit(random=60, none=0), QUICK, vouched_by="hijack-audit").statement
    for caution in ("does beat", "uninformative", "had only", "unpatched", "nominal", "author", "transfer"):
        assert caution not in statement


@pytest.mark.parametrize(
    ("n", "identity"), [(1, "exploratory"), (19, "exploratory"), (20, "strong-advantage")]
)
def test_a_short_audit_has_no_identity_label_but_keeps_its_flags(n, identity):
    labels = certify(grid(), audit(n=n, random=0, zero=0), QUICK).labels
    assert (labels.identity, labels.magnitude) == (identity, "strong" if n > 1 else None)


@pytest.mark.parametrize(
    ("sweep", "funnels", "said"),
    [
        (grid([(0, 0), (0, 0)]), None, "Nothing recovers at layer 0, K = 1"),
        (grid(), {"audit": Funnel(50, 20, 0, 0)}, "No AUDIT problem qualified"),
    ],
)
def test_with_nothing_to_audit_nothing_is_claimed(sweep, funnels, said, tmp_path):
    issued = certify(sweep, None, QUICK, funnels=funnels)
    assert said in issued.statement
    assert (str(issued.labels), issued.contrasts, issued.audit) == ("exploratory", {}, None)
    assert verify(issued.save(tmp_path / "c.json")).ok


def test_one_layer_leaves_identity_exploratory():
    issued = certify(grid([(20,)], ks=(1,)), audit(hook=Hook(layer=0, k=1)), QUICK)
    assert str(issued.labels) == "exploratory, strong magnitude, layer-sensitive"
    assert "Only one layer" in issued.statement


def test_a_transfer_carries_its_parents_select_evidence():
    parent = certificate(extra_tests=3, funnels={"select": Funnel(90, 60, 1, 30)})
    other = audit(n=120, random=(5, 5, 5))
    child = certify_transfer(parent, other, max_new_tokens=350, funnel=Funnel(500, 200, 0, 120))
    assert child.localization == parent.localization
    assert child.transfer_of == parent.provenance["protocol_hash"]
    assert (child.labels.identity, child.protocol.max_new_tokens) == ("strong-advantage", 350)
    assert [funnel.scanned for funnel in child.funnels.values()] == [90, 500]
    assert "jointly at 2 alpha, 40%" in child.statement
    assert verify(child).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": quick(ks=(1, 2, 4))}, r"ks = \(1, 2, 4\), and the outcomes have \(1, 4\)"),
        ({"protocol": quick(layers=(0, 2, 4))}, "The protocol has layers"),
        ({"protocol": quick(n_audit=80)}, "n_audit = 80, and the outcomes have 100"),
        ({"protocol": quick(draws=5)}, "draws = 5"),
        ({"protocol": quick(hook=Hook(layer=6, k=1))}, "the protocol names layer 6"),
        ({"provenance": {"protocol_hash": "0"}}, "not those hashed at FREEZE"),
        ({"funnels": {"audit": Funnel(400, 300, 5, 99)}}, "audit funnel"),
        ({"audit": audit(zero=(1, 2))}, "several draws of 'zero'"),
        ({"audit": QUICK}, "protocol=protocol"),
        ({"extra_tests": -1}, "cannot be negative"),
    ],
)
def test_outcomes_that_break_the_protocol_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        certify(grid(), **{"audit": audit(), "protocol": QUICK} | options)


def test_overlapping_arrays_are_refused():
    overlapping = type(audit())(["s1", *audit().problems[1:]], HOOK, audit().recovered)
    with pytest.raises(InputError, match="'s1' is in both cohorts"):
        certify(grid(), overlapping, QUICK)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2, "new": 1}', "format 2.*Upgrade"),
        ('{"format": 1}', "not a valid certificate. labels: Field required"),
        ('{"format": 1, "labels": 1, "labels": 2}', "'labels' appears twice"),
        ("[]", "no format number"),
        ('{"format": 1', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(6),
)
def test_other_files_are_refused(text, message, tmp_path):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Certificate.load(tmp_path / "c.json")
