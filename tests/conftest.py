from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of public data files beside the repository. Tests that use it skip where it is absent."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the data files in ../shared/corpus are absent")
    return folder
