"""All the primitives that map operands of one shape and dtype to a result of that shape.

`arithmetic` and `elementary` define them, and rules elsewhere take them from here.

Tangent rules multiply by their slopes with `link`. `scale` is the product that is 0 where either
factor is, for a zero that holds nearby too. Transposes are adjoints under `real(vdot(a, b))`.
"""

from tensmith.frontend.primitives.arithmetic import *  # noqa: F403
from tensmith.frontend.primitives.elementary import *  # noqa: F403
