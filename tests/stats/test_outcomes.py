import pandas as pd
import pytest

from hijack_audit import AuditOutcomes, InputError, Protocol, RecoveryGrid, certify
from hijack_audit.outcomes import read_outcomes, write_outcomes
from tests.stats.made_up import HOOK, QUICK, audit, grid, table

FIRST_AUDIT_ROW = 240


def changed(row, **cells):
    frame = table().astype(object)
    for column, value in cells.items():
        frame.loc[row, column] = value
    return frame


def test_the_file_reads_back_as_written(tmp_path):
    sweep = RecoveryGrid(["007", "NA", "=1+1", 'é,"x"'], (0, 2), (1,), [[[0], [1]]] * 4)
    write_outcomes(tmp_path / "outcomes.csv", sweep, audit())
    assert (
        (tmp_path / "outcomes.csv").read_text().startswith("cohort,problem,layer,k,source,draw,recovered\n")
    )
    for written, read in zip((sweep, audit()), read_outcomes(tmp_path / "outcomes.csv"), strict=True):
        assert list(read.rows()) == list(written.rows())


@pytest.mark.parametrize(
    "respell",
    [
        lambda t: t.sample(frac=1, random_state=0),
        lambda t: t.rename(columns=str.upper).iloc[:, ::-1].assign(note="x"),
        lambda t: t.assign(cohort=t.cohort.str.upper(), source=t.source.str.title().str.replace("-", "_")),
        lambda t: t.assign(source=t.source.replace({"random": "rand", "cross-layer": "cross"})),
        lambda t: t.astype({"recovered": bool, "layer": float}),
        lambda t: t.assign(k=t.k.map("{:.18e}".format), recovered=t.recovered.map("{:.3f}".format)),
        lambda t: t.assign(recovered=t.recovered.map({0: "FALSE", 1: " true "})),
        lambda t: t.assign(draw=(t.draw + 42).where(t.source == "random")),
    ],
)
def test_other_spellings_give_the_same_certificate(respell, tmp_path):
    expected = certify(table(), protocol=QUICK)
    respell(table()).to_csv(tmp_path / "mine.csv", sep=";", index=False, encoding="utf-8-sig")
    assert (
        certify(respell(table()), protocol=QUICK)
        == certify(tmp_path / "mine.csv", protocol=QUICK)
        == expected
    )


def test_draw_may_be_left_out():
    certificate = certify(table().query("draw == 0").drop(columns="draw"), protocol=QUICK)
    assert (certificate.protocol.draws, certificate.recovery["random"].runs) == (1, 100)


def test_an_answered_column_is_counted():
    frame = table().assign(answered=lambda t: t.recovered | (t.source != "zero"))
    certificate = certify(frame, protocol=QUICK)
    assert [certificate.recovery[source].no_answer for source in ("clean", "zero")] == [0, 90]
    assert certificate.localization.at(1).no_answer == 0


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (changed(5, recovered=0.5), r"Row 5: recovered is '0.5'"),
        (changed(5, recovered=2), r"Row 5: recovered is '2'"),
        (changed(5, recovered="yes"), r"Row 5: recovered is 'yes'"),
        (changed(5, recovered=None), r"Row 5: recovered is ''"),
        (changed(6, layer=-2), r"Row 6: layer is '-2'"),
        (changed(6, k=0), r"Row 6: k is '0'"),
        (changed(6, k="1.5"), r"Row 6: k is '1.5'"),
        (changed(6, k="1,000"), r"Row 6: k is '1,000'"),
        (changed(7, cohort="test"), r"Row 7: cohort is 'test'"),
        (changed(7, problem=""), r"Row 7: problem is ''"),
        (changed(7, source="zero"), r"Row 7 is a select row with source 'zero'"),
        (changed(250, problem="s3"), r"'s3' is in both cohorts \(row 24 and row 250\)"),
        (changed(250, layer=6), r"Row 250 is an audit row at layer 6"),
        (changed(250, source="claen"), r"'claen' row .* is missing \(compare row 250\)"),
        (changed(1, k=1), r"Row 1 repeats row 0"),
        (changed(250, recovered=1, answered=0), r"Row 250 recovered but has no answer"),
        (table().drop(index=9), r"select row for problem 's1', layer 0, k 4 is missing"),
        (table().drop(index=341), r"'random' row for problem 'a0', draw 1 is missing"),
        (table().drop(columns="draw"), r"Row 341 repeats row 340.*`draw` column"),
        (table().drop(columns="layer"), r"no layer column"),
        (table().query("source != 'zero'"), r"no rows for the source 'zero'"),
        (table().query("cohort == 'audit'"), r"No row has cohort 'select'"),
        (table().query("cohort == 'select'"), r"hook to freeze is layer 4, K = 1"),
        (table().to_dict("records"), r"a path or a pandas DataFrame, not a list"),
        (table().iloc[:0], r"No row has cohort 'select'"),
        (changed(slice(FIRST_AUDIT_ROW, None), layer=6), r"sit at layer 6, K = 1, but FREEZE picks layer 4"),
    ],
)
def test_a_bad_table_is_refused_by_row(frame, message):
    with pytest.raises(InputError, match=message):
        certify(frame, protocol=QUICK)


def test_a_file_names_its_line(tmp_path):
    changed(5, recovered=7).to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(InputError, match="Line 7: recovered is '7'"):
        certify(tmp_path / "mine.csv")


def test_a_sparse_table_is_refused_without_filling_its_grid():
    numbers = range(1, 5001)
    sparse = pd.DataFrame({"cohort": "select", "problem": numbers, "layer": numbers, "k": numbers})
    with pytest.raises(InputError, match="is missing"):
        read_outcomes(sparse.assign(source="clean", recovered=0))


def test_a_table_gives_the_grid_and_sizes_that_no_protocol_states():
    sizes = {"layers": (0, 2, 4, 6), "ks": (1, 4), "n_select": 30, "n_audit": 50}
    frame = pd.concat([grid().to_frame(), audit(n=50).to_frame()])
    assert certify(frame).protocol == Protocol(**sizes)
    assert certify(frame, protocol=Protocol(delta=0.2)).protocol == Protocol(**sizes, delta=0.2)


@pytest.mark.parametrize(
    "build",
    [
        lambda: RecoveryGrid(["a", "a"], [0], [1], [[[0]], [[1]]]),
        lambda: RecoveryGrid([], [0], [1], []),
        lambda: RecoveryGrid(["a"], [0, 2], [1], [[[0]]]),
        lambda: RecoveryGrid(["a"], [0], [1], [[[0.5]]]),
        lambda: AuditOutcomes(["a"], HOOK, {"clean": [float("nan")]}),
        lambda: AuditOutcomes(["a"], HOOK, {"clean": [0, 1]}),
    ],
)
def test_bad_arrays_are_refused(build):
    with pytest.raises(InputError):
        build()
