"""The kinds of StoreError to which callers react differently."""

from streamverify.errors import StoreError


class StoreNotFoundError(StoreError):
    """There is no store at the location, and the caller did not ask to create one."""


class SpeakerExistsError(StoreError):
    """The name is already enrolled."""


class UnusableSpeakerError(StoreError):
    """The speaker's data gives no profile for this model. Retrying cannot help."""
