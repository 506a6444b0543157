import numpy as np
import pytest


@pytest.fixture(scope="session")
def wave():
    """A sinusoidal space curve, as a function of t."""
    return lambda t: np.c_[t, 0.3 * np.sin(3 * t) + 0.1 * np.sin(9 * t), 0.2 * np.cos(5 * t)]
