import pytest

from hijack_audit import Hook, InputError, Protocol
from hijack_audit.settings import read_settings


def read(tmp_path, content, name="protocol.toml"):
    (tmp_path / name).write_bytes(content.encode())
    return read_settings(tmp_path / name, Protocol)


def test_settings_read_the_same_however_they_were_saved(tmp_path):
    expected = Protocol(n_select=8, method="paper", hook=Hook(layer=2, k=1))
    assert (
        read(tmp_path, '\ufeffN-Select = 8\r\nmethod = "Paper"\r\n[Hook]\r\nlayer = 2\r\nK = 1') == expected
    )
    assert read(tmp_path, expected.model_dump_json(), "protocol.JSON") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n_selct = 8", "Unknown key 'n_selct'. Did you mean 'n_select'"),
        ("[hook]\nlayr = 2\nk = 1", "Did you mean 'layer'"),
        ('method = "exakt"', "Unknown method 'exakt'. Did you mean 'exact'"),
        ('ks = [1, "two"]', r"ks\[1\] is 'two'.*integer"),
        ("[hook]\nk = 1", "'hook.layer' is missing"),
        ("seed = 1\nSeed = 2", "'seed' is given twice"),
        ("seed = ", "not valid TOML"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_file(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"protocol\.toml.*{message}"):
        read(tmp_path, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_settings(tmp_path / "absent.toml", Protocol)
