"""Array types. Kernels take each in one dtype and C order, so that they compile once."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.int32]
"""Which level each row has, counted from 0; -1 for none."""
Indices = NDArray[np.uint32]
"""Places in an array. Unsigned, which spares kernels a test for negative indices."""
Integers = NDArray[np.int64]

EPSILON = float(np.finfo(np.float64).eps)
LARGEST = 1e70
"""Of a number in the data. Its fourth power, as in the variance of a variance, must be finite."""
