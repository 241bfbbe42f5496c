import asyncio
import inspect
import tempfile

import pytest


@pytest.fixture(autouse=True)
def user_directories(monkeypatch):
    # A short path, because it contains Unix sockets.
    with tempfile.TemporaryDirectory() as directory:
        for variable in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(variable, directory)
        yield directory


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each `async def` test of this directory in a new event loop."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True
