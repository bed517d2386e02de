"""Every threshold and price that steers scheduling, with its reason.

None of them decides what is legal: any values give a correct program, though a sum may round
differently. Prices are in cycles, and were fitted on AVX2 cores.
"""

from __future__ import annotations

from tensmith.frontend.sizes import Size

# Sizes

# An array of up to so many elements can live in registers, one scalar in each.
TINY_ARRAY = 12
# An axis of up to this length costs less as copies of the loop's body than as a loop.
SHORT_AXIS = 4
# The lanes of the narrowest vector that is worth making of a tiny array.
SHORT_VECTOR = 4


def is_at_most(size: Size, limit: int) -> bool:
    """Tell whether a size is known now, and within `limit`."""
    return isinstance(size, int) and size <= limit


# Fusion

# A value counts as computed once if it is computed up to this often, as at a stencil's border.
ABOUT_ONCE = 1.3
# A value of up to this price is quicker to compute again than to store and load...
CHEAP_CYCLES = 8
# ...if it is wanted no more often than this.
MOST_RECOMPUTATIONS = 4
# From this size, a few arrays fill the second cache. A cheap value is then computed again even from
# several arrays, if its readers load all of those anyway.
LEAST_RECOMPUTED_BYTES = 256 << 10
# An array of this size is past the caches, so a dearer value is still better computed again...
UNCACHED_BYTES = 8 << 20
# ...if it is a table of all pairs, this many times as large as what it is computed from.
TABLE_GROWTH = 16
# Limits that keep the time of scheduling, and LLVM's, linear in the size of the graph: the length
# of a fused chain, the operations in one group, and the indices at which one value is wanted.
MOST_FUSED_DEPTH = 64
MOST_FUSED_OPERATIONS = 600
MOST_USES = 64
# A read of less than one part in so many of an array is copied out, if the array is then free to
# be updated in place.
SMALL_READ = 2
# An update of less than one part in so many is done in place; a larger one is fused as pieces.
SMALL_UPDATE = 4
# An array of more elements than this, which a loop carries, is updated in place whatever the share.
# A smaller one is read again so soon that loads would wait for the stores that they straddle.
LEAST_IN_PLACE = 256
# Each region of a group that is cut repeats its code. A large stencil in three dimensions is worth
# the code for its faces, edges and corners.
MOST_REGIONS = 9
MOST_REGIONS_IF_LARGE = 27
LARGE_STENCIL = 1 << 14

# Unrolling short axes

# The most copies of a body that unrolled axes make together: a 3 by 3 matrix.
MOST_COPIES = 9
# From so many rows, a narrow array is done field by field, with its rows in the lanes...
MANY_RECORDS = 256
# ...unless a row has this width, and so fills whole vectors as it lies.
WHOLE_VECTOR_RECORD = 8

# Merging groups

# A group moves past few steps, since moving keeps arrays alive for longer.
MOST_MERGE_DISTANCE = 24
# How many of an array's latest readers are tried as partners.
RECENT_READERS = 3
# Each result takes a register for its address. Groups that only share an input gain less by
# merging than a group and its reader, so they get fewer.
MOST_RESULTS_IF_LINKED = 24
MOST_RESULTS_IF_SIBLINGS = 6

# Storage

# Arrays of up to so many bytes go on the machine stack, where LLVM can keep them in registers.
LOCAL_BYTES = 512
# A carry of this size is overwritten by the pass that makes its next value, which halves what the
# caches must hold. A smaller one gains nothing for the exact last vector that this takes.
LEAST_OVERWRITTEN_BYTES = 8 << 10
# What one function may keep there, since a helper thread's stack is small.
STACK_BYTES = 8 << 10
# Arrays of a page or more are set apart by an odd number of cache lines, so that those of a power
# of two do not meet in the same cache sets.
PADDED_FROM_BYTES = 4096
PADDING_LINES = 5
# LLVM's time grows faster than a function's length, so a long graph is cut into sections of about
# so many operations. Each step counts for some more, and a kernel's call for some more again.
SECTION_OPERATIONS = 800
STEP_OPERATIONS = 4
CALL_OPERATIONS = 4

# Tiles of rows

# A smaller array is in the first cache or near it, and is not worth a search for its chain.
LEAST_TILED_BYTES = 64 << 10
# That search fuses the graph once more, so it is made only if some value, stored or not, is larger.
LEAST_SEARCHED_BYTES = 128 << 10
# The numbers of rows that are tried. The larger are odd multiples of the widest vector, so that the
# columns of a turned tile do not meet in the same cache sets. One may shrink to this share.
TILE_ROWS = (1, 2, 4, 8, 16, 32, 96, 160, 288, 544, 1056, 2080, 4128, 8224)
LEAST_EVEN_SHARE = 0.7
# Tiles are what threads share, so there must be enough of them.
LEAST_TILES = 16
# A total over the rows joins a chain only if each tile's part of it is as small as so many rows.
MOST_PARTIAL_ROWS = 32
# Tiles must save this share of a chain's work, which is about the model's own error.
LEAST_TILING_GAIN = 0.1
# The share of the second cache that a tile can count on, and what a byte costs from further away.
CACHE_SHARE = 0.5
LAST_CACHE_CYCLES_PER_BYTE = 1 / 32
MEMORY_CYCLES_PER_BYTE = 1 / 6
# A target gives the last cache of a small machine, and most have more. Whole passes also have the
# second caches of several threads.
LAST_CACHE_FACTOR = 2
USUAL_THREADS = 2
# What each tile pays: for a step, more for a kernel, and for each byte that it copies.
TILE_STEP_CYCLES = 40
TILE_KERNEL_CYCLES = 400
COPY_CYCLES_PER_BYTE = 1 / 16
# Scratch memory of this size is worth saving even if that gains no time.
BURDENSOME_BYTES = 64 << 20
# Kernels keep two vector units busy.
KERNEL_OPERATIONS_PER_CYCLE = 8
# A number of rows that is known only at run time is taken to be this, and its tiles to have at
# least so many, since short tiles would be slow if the rows turn out to be short too.
RUN_TIME_ROWS = 1 << 14
LEAST_RUN_TIME_TILE = 32
# Where rows are no longer than this, a tile's arrays are tried turned: with the rows last, and so
# in the vector lanes. That takes a vector's worth of rows, and must cut the cost to this share.
SHORT_ROW = 64
LEAST_ROWS_IN_LANES = 8
TURNED_SHARE = 0.9
# A turned tile makes a turned copy of an input that it reads more often than this.
TURNED_COPY_READS = 4

# The price of one iteration

LOOP_CYCLES = 0.5
ENTER_LOOP_CYCLES = 2
# Arithmetic overlaps with its neighbours, so it costs less than it would alone. Division does not.
OVERLAP = 0.7
# Loading a vector as it lies, and turning it round.
LOAD_CYCLES = 0.5
REVERSE_CYCLES = 1
# Loading whole vectors and sorting their lanes out in registers.
SHUFFLED_LOAD_CYCLES = 1.2
# For each lane: loading it alone, and loading a short row for it.
LANE_CYCLES = 0.6
LANE_ROW_CYCLES = 0.5
# A core has half as many ports for stores as for loads.
STORE_FACTOR = 2
# Adding to an accumulator, and folding its lanes at the end.
ACCUMULATE_CYCLES = 1
FOLD_LANES_CYCLES = 4

# Tiling

# Only arrays of at least one part in so many of a nest's largest decide the order of its loops.
LARGE_ARRAY_SHARE = 4
# Lanes that lie further apart than this are each in a cache line of their own.
CACHE_LINE_ELEMENTS = 8
# Such a nest, a transpose, runs its vector axis in blocks of this length, so that the lines are
# used up before they are evicted.
TRANSPOSE_BLOCK = 16
# It turns whole squares in registers if the body is this short, and the square no larger.
MOST_SQUARE_EXPRESSIONS = 16
MOST_SQUARE_SIDE = 8
# Neighbouring elements move as one, up to a vector of them but at least so many.
LEAST_BUNDLE_LIMIT = 4
# A scatter to places that are looked up stays scalar up to this length of its body: taking the
# lanes apart again costs more than so little arithmetic saves.
MOST_SCALAR_SCATTER_EXPRESSIONS = 32
# One iteration does several registers' worth, which hides latency and the loop's overhead. A light
# reduction waits on nothing but its accumulator, and so takes the most.
REGISTERS_PER_ITERATION = 2
REGISTERS_PER_LIGHT_REDUCTION = 4
LIGHT_REDUCTION_CYCLES = 8
# A body with more long functions than this has work enough to overlap, and too few registers.
MOST_WIDE_FUNCTIONS = 2
# A long function in wide vectors wastes more on a shorter axis's last vector than it gains.
LEAST_WIDE_FUNCTION_AXIS = 64
# A reduction that has so many terms for each element of its largest array is bound by arithmetic,
# as a convolution is. If its body is this short, one iteration does several rows, which share their
# loads, with as many sums as fill half of the registers. Its runs of plain additions are longer.
LEAST_REUSE = 8
MOST_SHARED_EXPRESSIONS = 16
SHARING_ROWS = 4
REUSING_RUN = 128
# What whole vectors leave of a run-time length is done in short ones: longer, after very wide ones.
TAIL_LANES = 4
WIDE_TAIL_LANES = 8
WIDE_LANES = 32
# For a row of run-time length: entering the loops for its whole vectors and for its tail, and
# folding an accumulator of several registers, which takes longer if it has places too. Only rows up
# to this length are thought of as short.
ENTER_TAILS_CYCLES = 5
FOLD_WIDE_LANES_CYCLES = 10
FOLD_PLACES_FACTOR = 3
LONGEST_SHORT_ROW = 24
# A scatter into an array past the cache asks for the line that it will need so many steps later.
PREFETCH_DISTANCE = 48
# A nest of more cycles, some milliseconds, looks up now and then to see whether it is to stop.
MOST_UNWATCHED_CYCLES = 1 << 24

# Unrolling loops

# A nest of up to so many instructions becomes straight code in its caller, which keeps a loop's
# small arrays in registers. Code that runs once gains little by that, and equal functions are
# compiled only once.
STRAIGHT_INSTRUCTIONS_IN_LOOP = 256
STRAIGHT_INSTRUCTIONS = 16
MOST_STRAIGHT_ELEMENTS = 256
MOST_STRAIGHT_TRIPS = 32
# In a function of its own, a nest's innermost loops are unrolled within these.
UNROLLED_INSTRUCTIONS = 48
MOST_UNROLLED_TRIPS = 4
# What the call of a long function counts for.
FUNCTION_INSTRUCTIONS = 9

# Reductions and threads

# A sum down long columns is done in chunks of rows of about so many elements, which stay in the
# cache while all of their columns are summed.
CHUNK_ELEMENTS = 4096
# A reduction with fewer vectors of results than this has too few to share among threads, so its
# reduced axis is cut into chunks as well.
LEAST_SHARED_RESULTS = 16
# What a loop's body gets done, counted as the graph's cost model counts: some of it is scalar.
OPERATIONS_PER_CYCLE = 2
# A step of this price is worth a task by itself. The cap keeps run-time products within 64 bits.
MOST_STEP_CYCLES = 1 << 20
