"""The steps that random programs are made of.

Rounding may differ between two runs of a program, so a value is `exact` only if it cannot. Only
exact values reach an operation that jumps, or one whose slope jumps inside a derivative.
"""

import operator
from typing import NamedTuple

import numpy as np

import tensmith as ts
from tensmith.frontend import sizes
from tensmith.frontend.graph import DTYPE_NAMES
from tensmith.frontend.tracing import type_of


class Item(NamedTuple):
    value: object
    exact: bool

    @property
    def shape(self):
        return type_of(self.value).shape

    @property
    def kind(self):
        return self.value.dtype.kind

    def map(self, function, *args, **kwargs):
        """Apply a function that does not round."""
        return Item(function(self.value, *args, **kwargs), self.exact)


def computed(value):
    return Item(value, value.dtype.kind not in "fc")


_SMOOTH = [
    lambda x: x * x * 0.5,
    lambda x: 0.25 - x,
    lambda x: x / 4,
    lambda x: x**3 / 3,
    lambda x: ts.exp(x / (2 + ts.real(x * ts.conj(x)))),
    lambda x: ts.sqrt(1 + ts.real(x * ts.conj(x))),
    lambda x: ts.sin(ts.real(x)),
    lambda x: ts.tanh(ts.real(x)),
    lambda x: ts.log1p(ts.real(x) ** 2),
    lambda x: x * (0.5 - 0.5j),
]
_ARITHMETIC = [operator.add, operator.sub, operator.mul]
_INTEGER = [
    operator.floordiv,
    operator.mod,
    operator.and_,
    operator.xor,
    operator.rshift,
    operator.lshift,
]
_JUMPS = [ts.floor, ts.round, ts.sign, ts.trunc, ts.abs]
_TESTS = [operator.lt, operator.ge, operator.eq, operator.ne]
# Each takes a matrix that is nearly diagonal, with distinct positive entries there.
_FACTORISATIONS = [
    ts.linalg.cholesky,
    ts.linalg.eigvalsh,
    ts.linalg.svdvals,
    lambda a: ts.linalg.inv(ts.flip(a, -2)),
    lambda a: ts.linalg.solve(a, ts.sin(a.real)),
    lambda a: ts.linalg.solve_triangular(a, a.mT, lower=True),
    lambda a: ts.linalg.slogdet(a)[1],
    lambda a: ts.linalg.lu_factor(ts.flip(a, -2))[0],
    lambda a: operator.matmul(*ts.linalg.qr(a)),
    lambda a: ts.abs(ts.diagonal(ts.linalg.eigh(a)[1], 0, -2, -1)),
    lambda a: ts.sum(ts.linalg.eigvals(a) ** 2, -1),
]
_REFUSALS = ["out of range", "empty", "one point", "does not fit"]


class Author:
    """Writes a function. `nominal` gives the symbolic sizes the values that `limit` is for."""

    def __init__(self, rng, nominal, limit, pool=(), depth=0, differentiated=False, without=()):
        self.rng, self.nominal, self.limit, self.without = rng, nominal, limit, without
        self.pool, self.depth, self.differentiated = list(pool), depth, differentiated

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def count(self, shape):
        return sizes.substitute(sizes.product(shape), self.nominal)

    def fits(self, shape):
        return len(shape) <= 5 and self.count(shape) <= self.limit

    def take(self, kinds="biufc", rank=0, exact=False):
        """Return a value that qualifies, most often a recent one."""
        found = [
            x for x in self.pool if x.kind in kinds and len(x.shape) >= rank and x.exact >= exact
        ]
        found = [x for x in found if self.fits(x.shape)] or found
        return found[-min(self.rng.geometric(0.4), len(found))]

    def axis(self, x):
        return int(self.rng.integers(len(x.shape)))

    def write(self, count):
        names = [name for name in _STEPS if self.depth < 2 or name not in _NESTING]
        names = [name for name in names if name not in self.without]
        weights = np.array([_STEPS[name] for name in names])
        made = []
        while len(made) < count:
            try:
                item = getattr(self, self.rng.choice(names, p=weights / weights.sum()))()
            except ts.ShapeError as error:
                # Tracing rightly refuses a constant index out of range, and some empty arrays.
                if not any(map(str(error).__contains__, _REFUSALS)):
                    raise
                continue
            if item is not None and self.fits(item.shape):
                made.append(item)
                self.pool.append(item)
        return made

    def indices(self, shape):
        """Return traced integers of a shape, some of them out of range."""
        return ts.astype(self.shaped(self.take("iu", exact=True), shape).value, np.int64)

    def shaped(self, x, shape):
        """Make a value of a shape out of any other."""
        value, free, places = x.value, list(range(len(shape))), []
        for size in x.shape:
            matches = [i for i in free if shape[i] == size]
            at = (slice(None),) * len(places)
            if not free or not matches and self.chance():
                value = value[(*at, self.pick([0, -1]))]
                continue
            places.append(self.pick(matches or free))
            free.remove(places[-1])
            wanted = shape[places[-1]]
            if sizes.known(wanted, size):
                value = value[(*at, slice(size - wanted, None))]
            elif self.fits((*type_of(value).shape, wanted)):
                value = value[(*at, ts.arange(wanted) % size)]
            else:
                free.append(places.pop())
                value = value[(*at, 0)]
        value = ts.permute_dims(value, tuple(np.argsort(places).tolist()))
        return Item(ts.broadcast_to(ts.expand_dims(value, tuple(free)), shape), x.exact)

    def cast(self, x, dtype):
        value, dtype = x.value, np.dtype(dtype)
        if x.kind in "fc" and dtype.kind not in "fc":
            x = x if x.exact else self.shaped(self.take("f", exact=True), x.shape)
            size = ts.abs(ts.real(x.value))
            value = ts.where(size < 9, size, 9) * 8
        elif x.kind in "iu" and dtype.kind in "fc":
            value = value % 3
        elif x.kind == "c" and dtype.kind == "f":
            value = self.pick([ts.real, ts.imag])(value)
        return Item(ts.astype(value, dtype), x.exact)

    def like(self, model, shape=None, source=None):
        """Return another value of the dtype of `model`, and of its shape unless one is given."""
        source = self.take() if source is None else source
        shape = model.shape if shape is None else shape
        return self.cast(self.shaped(source, shape), model.value.dtype)

    def ordered(self, rank=0):
        return self.take("iuf", rank, exact=self.differentiated)

    # Elementwise.

    def smooth(self):
        return computed(self.pick(_SMOOTH)(self.take("fc").value))

    def arithmetic(self):
        x = self.take("iufc")
        y = self.like(x) if x.kind in "iu" else self.shaped(self.take("fc"), x.shape)
        return computed(self.pick(_ARITHMETIC + _INTEGER * (x.kind in "iu"))(x.value, y.value))

    def outer(self):
        x, y = self.take("fc"), self.take("fc")
        spread = x.value[(..., *[None] * len(y.shape))]
        return computed(self.pick(_ARITHMETIC)(spread, y.value))

    def jump(self):
        return self.take("f", exact=True).map(self.pick(_JUMPS))

    def test(self, shape=None):
        x = self.take("biuf", exact=True)
        x = x if shape is None else self.shaped(x, shape)
        return computed(self.pick(_TESTS)(x.value, self.like(x, None, self.take(exact=True)).value))

    def select(self):
        x = self.take()
        y = self.like(x)
        return Item(ts.where(self.test(x.shape).value, x.value, y.value), x.exact and y.exact)

    def extreme(self):
        x = self.ordered()
        y = self.like(x, None, self.ordered())
        return Item(self.pick([ts.maximum, ts.minimum])(x.value, y.value), x.exact and y.exact)

    def convert(self):
        return self.cast(self.take(), self.pick([*DTYPE_NAMES, *["f8"] * 6]))

    def constant(self):
        shape = self.take().shape
        if sizes.names(shape) or self.count(shape) > 2000 or self.chance(0.3):
            ramp = ts.reshape(ts.arange(sizes.product(shape)), shape)
            return Item(self.pick([ramp * 7 % 11 - 2, ts.zeros(shape), ts.full(shape, 1.5)]), True)
        return Item(ts.asarray(self.rng.integers(-8, 9, shape) / 8), True)

    # Views and indices.

    def transpose(self):
        x = self.take(rank=1)
        return x.map(ts.permute_dims, tuple(self.rng.permutation(len(x.shape)).tolist()))

    def reshape(self):
        x = self.take()
        factors = []
        for size in x.shape:
            part = next((p for p in (4, 3, 2) if isinstance(size, int) and size % p == 0), 1)
            factors += [size // part, part] if self.chance() else [size]
        factors = factors[::-1] if self.chance(0.3) else factors
        cut = int(self.rng.integers(len(factors) + 1))
        return x.map(
            ts.reshape, (*factors[:cut], sizes.product(factors[cut : cut + 2]), *factors[cut + 2 :])
        )

    def window(self, x):
        options = [
            np.s_[:],
            np.s_[:],
            np.s_[1:],
            np.s_[:-1],
            np.s_[::2],
            np.s_[::-1],
            np.s_[-2::-3],
            np.s_[:2],
            0,
            -1,
        ]
        return tuple(self.pick(options) for _ in x.shape)

    def slice(self):
        x = self.take(rank=1)
        return x.map(operator.getitem, self.window(x))

    def broadcast(self):
        return self.shaped(self.take(), self.take(rank=1).shape)

    def join(self):
        x = self.take(rank=1)
        axis = self.axis(x)
        shape = (*x.shape[:axis], self.pick([x.shape[axis], 1, 3]), *x.shape[axis + 1 :])
        if self.chance(0.3):
            parts, function = [x, self.like(x), self.like(x)], ts.stack
        else:
            parts, function = [x, self.like(x, shape), x][self.pick([0, 1]) :], ts.concat
        return Item(function([p.value for p in parts], axis=axis), all(p.exact for p in parts))

    def pad(self):
        x = self.take(rank=1)
        if self.chance():
            return x.map(ts.roll, self.pick([1, -1, 5]), axis=self.axis(x))
        return x.map(ts.pad, self.rng.integers(0, 3, (len(x.shape), 2)).tolist())

    def subscript(self, x):
        shape = self.pick([(), (), (3,), self.take(rank=1).shape[:2]])
        arrays = [self.indices(shape) for _ in range(self.pick([1, 1, min(2, len(x.shape))]))]
        return (*[slice(None)] * self.rng.integers(len(x.shape) - len(arrays) + 1), *arrays)

    def gather(self):
        x = self.take(rank=1)
        return x.map(operator.getitem, self.subscript(x))

    def update(self):
        x = self.take(rank=1)
        index = self.window(x) if self.chance(0.4) else self.subscript(x)
        shape = type_of(x.value[index]).shape
        if not self.fits(shape):
            return None
        new = self.like(x, shape)
        exact = x.exact and new.exact
        modes = ["set", "set"] + ["add", "add", "multiply"] * (x.kind != "b")
        mode = self.pick(modes + ["min", "max"] * (x.kind != "c" and exact))
        if mode == "multiply" and x.kind in "fc":
            new = computed(new.value / (1 + ts.real(new.value * ts.conj(new.value))))
        result = getattr(ts.at(x.value)[index], mode)(new.value)
        return computed(result) if mode in ("add", "multiply") else Item(result, exact)

    def dynamic(self):
        x = self.take(rank=1)
        starts = [self.indices(()) for _ in x.shape]
        shape = tuple(self.pick([n, sizes.minimum(n, 2), n - n // 2]) for n in x.shape)
        if self.chance():
            return x.map(ts.dynamic_slice, starts, shape)
        new = self.like(x, shape)
        return Item(ts.dynamic_update_slice(x.value, new.value, starts), x.exact and new.exact)

    # Reductions and products.

    def axes(self, x):
        return tuple({self.axis(x) for _ in range(self.pick([1, 1, 2, 5]))})

    def total(self):
        x = self.take(rank=1)
        axes = self.axes(x)
        if x.kind == "b":
            return computed(self.pick([ts.any, ts.all, ts.sum])(x.value, axis=axes))
        if x.kind in "iu":
            return computed(self.pick([ts.sum, ts.prod])(x.value, axis=axes))
        count = max(self.count([x.shape[axis] for axis in axes]), 1)
        if self.chance(0.2) and count < 1000:
            return computed(ts.prod(1 + x.value / (2 * count), axis=axes))
        return computed(ts.sum(x.value, axis=axes, keepdims=self.chance()) / count)

    def peak(self):
        if self.chance():
            x = self.ordered(1)
            return x.map(self.pick([ts.max, ts.min]), axis=self.axes(x), keepdims=self.chance())
        x = self.take("iuf", 1, exact=True)
        function = self.pick([ts.argmax, ts.argmin, ts.sort, ts.argsort])
        return x.map(function, axis=self.axis(x))

    def running(self):
        x = self.take("iufc", 1)
        axis = self.axis(x)
        count = max(self.count([x.shape[axis]]), 1)
        if x.kind in "iu":
            return computed(self.pick([ts.cumsum, ts.cumprod])(x.value, axis=axis))
        if self.chance(0.25) and count < 100:
            return computed(ts.cumprod(1 + x.value / (2 * count), axis=axis))
        return computed(ts.cumsum(x.value, axis=axis) / count)

    def product(self):
        x = self.take("ifc", 1)
        shared = list(self.rng.permutation(len(x.shape))[: self.pick([1, 1, 2])])
        extra = self.take(rank=1).shape[: self.pick([0, 1, 1])]
        labels = [*shared, *[9] * len(extra)]
        order = self.rng.permutation(len(labels))
        shape = tuple(x.shape[labels[i]] if labels[i] < 9 else extra[0] for i in order)
        summed = shared[: self.pick([1, 2])]
        if not self.fits(shape) or self.count(x.shape + extra) > 30 * self.limit:
            return None
        kept = [i for i in [*range(len(x.shape)), *labels[len(shared) :]] if i not in summed]
        spec = [range(len(x.shape)), [labels[i] for i in order], self.rng.permutation(kept)]
        a, b, out = ("".join("abcdefghij"[i] for i in part) for part in spec)
        result = ts.einsum(f"{a},{b}->{out}", x.value, self.like(x, shape).value)
        count = max(self.count([x.shape[i] for i in summed]), 1)
        return computed(result if x.kind == "i" else result / count)

    def windows(self):
        x = self.take("ifc", 1)
        axis, width = self.axis(x), self.pick([1, 2, 3, 5])
        if not self.fits((*x.shape, width)):
            return None
        ends = [(width - 1, 1) if own == axis else (0, 0) for own in range(len(x.shape))]
        padded = x.value if sizes.known(width, x.shape[axis]) else ts.pad(x.value, ends)
        view = np.lib.stride_tricks.sliding_window_view(padded, width, axis)
        view = view[(slice(None),) * axis + (self.pick([np.s_[:], np.s_[::2], np.s_[::-1]]),)]
        filters = self.like(x, self.pick([(width,), (width, 3), (width, 9)]))
        result = view @ filters.value
        return computed(result if x.kind == "i" else result / width)

    def fourier(self):
        x = self.take("fc", 1)
        function = ts.fft.rfft if x.kind == "f" else self.pick([ts.fft.fft, ts.fft.hfft])
        return computed(function(x.value, axis=self.axis(x), norm="forward"))

    def factorise(self):
        x = self.take("fc", 1)
        *batch, n = x.shape[-2:]
        shape = (*batch[: self.pick([0, 1])], n, n)
        if self.count([n]) > 70 or not self.fits(shape):
            return None
        noise = self.shaped(x, shape).value
        noise = noise / (1 + ts.real(noise * ts.conj(noise))) / (2 * n + 2)
        diagonal = ts.diag(ts.arange(n, dtype=np.float64) + 1)
        matrix = (noise + ts.astype(diagonal, noise.dtype)) / (n + 1)
        return computed(self.pick(_FACTORISATIONS)(matrix) / (n + 1))

    # Functions of functions.

    def body(self, finish, *, exact, repeats=1, differentiated=False):
        """Return a function that writes the same steps however often it is traced."""
        seed, pool = self.rng.integers(1 << 62), list(self.pool)
        limit, differentiated = (
            max(self.limit // max(repeats, 1), 64),
            differentiated or self.differentiated,
        )

        def function(*arguments):
            rng = np.random.default_rng(seed)
            inner = Author(
                rng, self.nominal, limit, pool, self.depth + 1, differentiated, self.without
            )
            own = [
                Item(x, flag or x.dtype.kind not in "fc")
                for x, flag in zip(arguments, exact, strict=True)
            ]
            inner.pool += own
            return finish(inner, own, inner.write(int(rng.integers(1, 5)))[-1])

        return function

    def next_state(self, state, last):
        """Return new values for a loop's carry. They stay bounded, and may trade places."""
        new = [
            self.like(x, None, self.pick([last, last, self.take(), *state])).value for x in state
        ]
        return tuple(
            self.pick([y, y, x.value])
            if x.kind not in "fc" or self.chance(0.3)
            else (x.value + y / (1 + ts.real(y * ts.conj(y)))) / 2
            for x, y in zip(state, new, strict=True)
        )

    def state(self):
        return tuple(self.take().value for _ in range(self.pick([1, 2, 3])))

    def results(self, values):
        self.pool += [item for item in map(computed, values) if self.fits(item.shape)]
        return computed(self.pick(values))

    def scan(self):
        xs, state = self.take(rank=1), self.state()
        length = self.count(xs.shape[:1])
        if length > 70:
            return None
        step = self.body(
            lambda inner, own, last: (inner.next_state(own[:-1], last), last.value),
            exact=[False] * len(state) + [xs.exact],
            repeats=length,
        )
        final, ys = ts.scan(lambda c, x: step(*c, x), state, xs.value, reverse=self.chance(0.3))
        return self.results([*final, ys])

    def loop(self):
        state, count = self.state(), self.indices(()) % 4
        step = self.body(
            lambda inner, own, last: inner.next_state(own[:-1], last),
            exact=[False] * (len(state) + 1),
        )
        if self.chance():
            return self.results(
                ts.fori_loop(0, self.pick([0, 1, 3]), lambda i, c: step(*c, i), state)
            )
        _, *final = ts.while_loop(
            lambda c: c[0] < count,
            lambda c: (c[0] + 1, *step(*c[1:], c[0])),
            (count * 0, *state),
            max_steps=4,
        )
        return self.results(final)

    def branch(self):
        state = self.state()
        branches = [
            self.body(Author.next_state, exact=[False] * len(state))
            for _ in range(self.pick([2, 2, 3]))
        ]
        return self.results(ts.switch(self.indices(()) % 4, branches, *state))

    def vmap(self):
        x = self.take(rank=1)
        axis = self.axis(x)
        function = self.body(
            lambda inner, own, last: last.value,
            exact=[x.exact],
            repeats=self.count([x.shape[axis]]),
        )
        return computed(ts.vmap(function, in_axes=axis)(x.value))

    def derivative(self):
        def loss(inner, own, last):
            y = inner.cast(last, np.float64).value
            return ts.sum(ts.sin(y)) / max(inner.count(last.shape), 1) ** 0.5

        x = self.take("fc")
        function = self.body(loss, exact=[x.exact], differentiated=True)
        function = ts.checkpoint(function) if self.chance(0.15) else function
        if self.chance(0.2):
            return computed(ts.jvp(function, (x.value,), (self.like(x).value,))[1])
        return self.results(ts.value_and_grad(function)(x.value)[::-1][: self.pick([1, 2])])


_NESTING = {"scan": 2, "loop": 2, "branch": 2, "vmap": 3, "derivative": 5}
# How often each step is taken.
_STEPS = {
    **{"smooth": 5, "arithmetic": 8, "outer": 2, "jump": 1, "test": 1, "select": 3, "extreme": 2},
    **{"convert": 3, "constant": 1, "transpose": 3, "reshape": 3, "slice": 4, "broadcast": 2},
    **{"join": 3, "pad": 2, "gather": 3, "update": 5, "dynamic": 3, "total": 5, "peak": 3},
    **{"running": 2, "product": 3, "windows": 1.5, "fourier": 0.5, "factorise": 2},
    **_NESTING,
}
