"""The sparse product and the correlation, as gathers, scatters and sums."""

from tensmith.frontend.primitives.correlation import by_windows
from tensmith.frontend.primitives.sparse import by_entries
from tensmith.lowering.stablehlo.write.forms import formula

formula("sparse_product")(by_entries)
formula("correlation")(by_windows)
