import pytest

from tests.support.cases import Cases


@pytest.fixture
def cases(tmp_path):
    return Cases(tmp_path)
