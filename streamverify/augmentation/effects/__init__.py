"""Families of channel effects.

Each `draw_*` function draws one device's parameters and returns its `Effect`. An effect takes
samples at NOMINAL_LEVEL_DBFS, and a generator for whatever varies between recordings.
"""

from collections.abc import Callable

from numpy.random import Generator

from streamverify.common.arrays import Floats

type Effect = Callable[[Floats, Generator], Floats]
