"""Enrolled speakers, attempt budgets and decision history, in SQLite or PostgreSQL.

Modules here import numpy and numba only where they use them, so that listing speakers is fast.
"""

from streamverify.store.budgets import Budget
from streamverify.store.causes import CAUSES
from streamverify.store.changes import Changes, Revision
from streamverify.store.errors import SpeakerExistsError, StoreNotFoundError, UnusableSpeakerError
from streamverify.store.history import HistoryRecord
from streamverify.store.history_writer import HistoryWriter
from streamverify.store.store import Store
from streamverify.store.tables import EnrollMode, Speaker

__all__ = [
    "CAUSES",
    "Budget",
    "Changes",
    "EnrollMode",
    "HistoryRecord",
    "HistoryWriter",
    "Revision",
    "Speaker",
    "SpeakerExistsError",
    "Store",
    "StoreNotFoundError",
    "UnusableSpeakerError",
]
