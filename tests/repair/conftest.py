import pytest

from .test_observed import library


@pytest.fixture(params=[True, False], ids=["wrapping", "added"])
def wraps(request):
    return request.param


@pytest.fixture
def lib(wraps):
    return library(wraps)
