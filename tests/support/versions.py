"""What the oldest dependencies that we admit cannot be compared on."""

import numpy as np
import scipy

HAS_OLD_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"
