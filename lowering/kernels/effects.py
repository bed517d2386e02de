"""The kernels of `check`, `print` and `callback`. Each shows its arrays to `runtime/monitor.py`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tensmith.frontend import sizes
from tensmith.lowering.codegen import host
from tensmith.lowering.codegen.builder import Buffer, Builder, Index, Value
from tensmith.lowering.codegen.rules import kernel_rule
from tensmith.runtime import abi
from tensmith.runtime.monitor import Site


def _any(k: Builder, enabled: Buffer) -> Value:
    if not enabled.ndim:
        return enabled.pointer[0]  # type: ignore[no-any-return]
    found = k.variable(False)
    with k.loop(k.size(sizes.product(enabled.sizes))) as i:
        found.value |= enabled.pointer[i]
    return found.value  # type: ignore[no-any-return]


def _add_site(
    k: Builder,
    kind: str,
    params: Mapping[str, Any],
    operands: Sequence[Buffer],
    results: Sequence[Buffer],
) -> int:
    """Describe an effect to the runtime, and return its number."""
    types = [[(x.dtype.name, x.ndim) for x in arrays] for arrays in (operands, results)]
    k.sites.append(Site(kind, params, *types))
    return len(k.sites) - 1


def _request(k: Builder, site: int, arrays: Sequence[Buffer]) -> Value:
    """Have Python perform an effect, and return whether the call may go on."""
    words: list[Index] = [site]
    for array in arrays:
        words += [*map(host.address, array.pointer.planes), *array.shape]
    return host.ask(k, abi.ON_EFFECT, words)


def _copied(k: Builder, number: Buffer) -> Buffer:
    """A number whose own address went to Python could not stay in a register."""
    copy = k.local(number.dtype)
    copy.pointer[0] = number.pointer[0]
    return copy


@kernel_rule("check")
def check(k: Builder, operands: list[Buffer], results: list[Buffer], **params: Any) -> None:
    """Stop the call. Of several threads that fail, only the first has its error made."""
    site = _add_site(k, "check", params, operands, results)
    with k.when(_any(k, operands[0]), rare=True):
        first = (host.monitor_words(k) + abi.STOPPED).atomic_update("xchg", site + 1) == 0
        with k.when(first):
            _request(k, site, [x if x.ndim else _copied(k, x) for x in operands])
        k.return_if(True)


def _in_python(
    kind: str, k: Builder, operands: list[Buffer], results: list[Buffer], **params: Any
) -> None:
    # The runtime reads the results' types from the request, since their sizes may be symbolic.
    params = {name: value for name, value in params.items() if name not in ("shapes", "dtypes")}
    site = _add_site(k, kind, params, operands, results)
    with k.when(_any(k, operands[0])):
        granted = _request(k, site, [*operands, *results])
        with k.when(~granted, rare=True):
            (host.monitor_words(k) + abi.STOPPED).atomic_store(host.REFUSED)
            k.return_if(True)


for _kind in "print", "callback":
    kernel_rule(_kind)(functools.partial(_in_python, _kind))
