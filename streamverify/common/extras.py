"""Importing libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamverify.errors import StreamVerifyError


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a missing module in the block into an error that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise StreamVerifyError(
            f"{feature} requires {error.name}: install streamverify with the extra [{extra}]"
        ) from error
