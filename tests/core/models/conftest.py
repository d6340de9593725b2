import pytest

from regnexe_core import LLMModel, ModelType
from tests.support.canned_vendor import CannedVendor


@pytest.fixture
def vendor():
    with CannedVendor() as server:
        yield server


@pytest.fixture
def model(vendor):
    return LLMModel.create(ModelType.OPENAI, vendor.url, "m", "sk-secret-key", max_retries=0)
