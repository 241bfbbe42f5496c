import pytest

from tests.service.harness import ServiceHarness


@pytest.fixture
def start_service(store, model):
    harnesses = []

    def start(policy=None, **settings):
        harnesses.append(ServiceHarness(store, model, policy, **settings))
        return harnesses[-1]

    yield start
    for harness in harnesses:
        harness.stop()


@pytest.fixture
def harness(start_service):
    return start_service()
