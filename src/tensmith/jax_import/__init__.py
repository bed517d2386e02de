"""`from_jax`. JAX is optional, so this module imports the others only when it is called."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterable
from typing import Any

from tensmith.errors import ArgumentError
from tensmith.frontend.source import operation


@operation("from_jax", "reading its options")
def from_jax(
    f: Callable[..., Any] | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """Do what `jit` does, for a function that is written in JAX. Also a decorator.

    Arguments and results are JAX's pytrees, and the results' leaves are NumPy arrays. It gives what
    `jax.jit(f)` gives, under JAX's own `jax_enable_x64`. The `options` are those of `jit`.

    >>> import jax
    >>> ts.from_jax(jax.grad(lambda w: jax.numpy.sum(w["a"] ** 2)))({"a": np.float32([1, 2])})
    {'a': array([2., 4.], dtype=float32)}
    """
    if f is None:
        return functools.partial(
            from_jax, static_argnums=static_argnums, static_argnames=static_argnames, **options
        )
    if not callable(f):
        raise ArgumentError(f"expected a function, and got a {type(f).__name__}")
    if options.get("inplace"):
        raise ArgumentError("a function written in JAX cannot write to its arguments")
    if importlib.util.find_spec("jax") is None:
        raise ModuleNotFoundError("ts.from_jax needs JAX: pip install 'jax==0.10.*'", name="jax")
    from tensmith.jax_import.function import JaxFunction

    return JaxFunction(f, static_argnums, static_argnames, options)
