"""Find the ground state of a Heisenberg chain as a matrix product state, by gradient descent.

The energy is a ratio of two tensor networks, the state with and without the Hamiltonian between
its halves. One compiled function gives it and its gradient for L-BFGS. The chain is short enough
to check the result against exact diagonalisation.

    python samples/mps_ground_state.py
"""

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import tensmith as ts

UP = np.array([[0.0, 1.0], [0.0, 0.0]])
Z = np.diag([0.5, -0.5])
# A bond's energy is the sum of `left * right` over these pairs, on its two sites.
COUPLINGS = [(UP / 2, UP.T), (UP.T / 2, UP), (Z, Z)]


def hamiltonian_tensor():
    """Return W[from, to, bra, ket]. A term starts in channel 0, and has ended in the last one."""
    w = np.zeros((5, 5, 2, 2))
    w[0, 0] = w[4, 4] = np.eye(2)
    for channel, (left, right) in enumerate(COUPLINGS, 1):
        w[0, channel], w[channel, 4] = left, right
    return w


def energy(state):
    """Return <H> for tensors `state[site, left, spin, right]`, with both ends at bond index 0."""
    w, bond = hamiltonian_tensor(), state.shape[1]
    environment = np.zeros((bond, 5, bond))
    environment[0, 0, 0] = 1
    for site in state:
        environment = ts.einsum("awb,asc,wvst,btd->cvd", environment, site, w, site)
    # Channel 0 has met only identities, so it holds the squared norm.
    return environment[0, 4, 0] / environment[0, 0, 0]


def exact_energy(sites):
    def on_bond(i, pair):
        before, after = scipy.sparse.identity(2**i), scipy.sparse.identity(2 ** (sites - i - 2))
        return scipy.sparse.kron(scipy.sparse.kron(before, np.kron(*pair)), after, "csr")

    hamiltonian = sum(on_bond(i, pair) for i in range(sites - 1) for pair in COUPLINGS)
    start = np.random.default_rng(0).standard_normal(2**sites)
    return scipy.sparse.linalg.eigsh(hamiltonian, 1, which="SA", v0=start)[0][0]


def main(sites=12, bond=16):
    shape = (sites, bond, 2, bond)
    value_and_gradient = ts.jit(ts.value_and_grad(lambda flat: energy(flat.reshape(shape))))
    start = np.random.default_rng(0).normal(0, (2 * bond) ** -0.5, shape).ravel()
    options = {"maxiter": 1000, "ftol": 1e-13}
    fit = scipy.optimize.minimize(
        value_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    exact = exact_energy(sites)
    print(f"{sites} spins, bond dimension {bond}, {fit.nit} iterations")
    print(f"matrix product state:   {fit.fun:.8f}")
    print(f"exact diagonalisation:  {exact:.8f}")
    assert exact - 1e-9 <= fit.fun <= exact + 1e-4, "the energy is not just above the exact one"
    return fit.fun, exact


if __name__ == "__main__":
    main()
