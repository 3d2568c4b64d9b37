from pathlib import Path

import pytest

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs GSM8K and MATH-500 files in ../shared/data, which the project does not ship")
    return folder


@pytest.fixture(scope="session")
def smol():
    from hijack_audit import load_model

    return load_model(SMOL, dtype="fp32", device="cpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
