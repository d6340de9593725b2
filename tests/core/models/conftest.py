import pytest

from regnexe_core import LLMModel, ModelType
from tests.support.canned_vendor import CannedVendor
from tests.support.strict_vendor import StrictVendor


@pytest.fixture
def vendor():
    with CannedVendor() as server:
        yield server


@pytest.fixture
def model(vendor):
    return LLMModel.create(ModelType.OPENAI, vendor.url, "m", "sk-secret-key", max_retries=0)


@pytest.fixture
def strict():
    """A server that enforces the vendors' rules, and answers "ok" unless a test gives it another script."""
    with StrictVendor(lambda body: "ok") as server:
        yield server
