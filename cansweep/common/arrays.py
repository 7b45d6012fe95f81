"""Names for the kinds of numpy array."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Complexes = NDArray[np.complex128]
