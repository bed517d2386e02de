"""Contract a tensor network in slices on a local Dask cluster. Each slice is one task."""

import itertools

import numpy as np
from dask.distributed import Client, LocalCluster

import tensmith as ts

# A cube: eight tensors of three bonds each. Fixing the bonds `a` and `k` leaves a cheaper network.
NETWORK = ["adi", "abj", "bck", "cdl", "ehi", "efj", "fgk", "ghl"]
SLICED = "ak"
BOND = 6


@ts.jit
def contract_slice(tensors, values):
    """Contract the network with each sliced bond fixed. The values are run-time inputs."""
    fixed = dict(zip(SLICED, values, strict=True))
    parts = [
        tensor[tuple(fixed.get(bond, slice(None)) for bond in bonds)]
        for tensor, bonds in zip(tensors, NETWORK, strict=True)
    ]
    free = ["".join(bond for bond in bonds if bond not in fixed) for bonds in NETWORK]
    return ts.einsum(",".join(free) + "->", *parts)


def count_compiles():
    return ts.cache_info().compiles


def main():
    tensors = tuple(np.random.default_rng(0).normal(size=(len(NETWORK), BOND, BOND, BOND)))
    slices = list(itertools.product(range(BOND), repeat=len(SLICED)))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        [shared] = client.scatter([tensors], broadcast=True)
        tasks = [client.submit(contract_slice, shared, values) for values in slices]
        total = sum(client.gather(tasks))
        compiles = sum(client.run(count_compiles).values())

    expected = np.einsum(",".join(NETWORK) + "->", *tensors, optimize=("greedy", 10**6))
    print(f"{len(slices)} slices on 2 workers: {total:.10g}, with {compiles} compile(s)")
    print(f"NumPy, in one piece:    {expected:.10g}")
    np.testing.assert_allclose(total, expected, rtol=1e-10)
    assert compiles <= 2, "a worker compiles at most once, and not at all if the disk cache has it"


if __name__ == "__main__":
    main()
