"""The energy of the 2-D Ising model, by differentiating tensor renormalisation.

Each step of Levin and Nave's method splits every tensor of the lattice by a truncated SVD, and
joins the pieces into a lattice with half as many. That gives `log Z` for a million spins, and the
energy is its derivative with respect to the inverse temperature.
"""

import numpy as np
from scipy.special import ellipk

import tensmith as ts

BOND, STEPS = 16, 20
CRITICAL = np.log(1 + np.sqrt(2)) / 2


def site_tensor(beta):
    """Return the tensor of one spin, padded with zeros so that every step has the same shapes."""
    even, odd = np.sqrt(np.cosh(beta)), np.sqrt(np.sinh(beta))
    half_bond = np.zeros((2, BOND))
    half_bond[:, :2] = [[even, odd], [even, -odd]]
    return ts.einsum("su,sl,sd,sr->uldr", half_bond, half_bond, half_bond, half_bond)


def split(tensor):
    """Cut a tensor between its first two legs and its last two."""
    # The lattice's symmetries tie many singular values, and keep them tied at every temperature.
    u, s, vh, _ = ts.linalg.svd_truncated(
        tensor.reshape(BOND**2, BOND**2), BOND, rtol=1e-10, ties="ignore"
    )
    root = np.sqrt(s)
    return (u * root).reshape(BOND, BOND, BOND), (vh.T * root).reshape(BOND, BOND, BOND)


def log_partition(beta):
    """Return `log Z` for each spin of a torus of `2**STEPS` spins."""
    tensor, total = site_tensor(beta), 0.0
    for step in range(STEPS):
        scale = np.sqrt(np.sum(tensor**2))
        total += np.log(scale) / 2.0**step
        up_left, down_right = split(tensor / scale)
        up_right, down_left = split(tensor.transpose(0, 3, 2, 1) / scale)
        tensor = ts.einsum("abu,acl,dcv,dbr->ulvr", down_right, up_right, up_left, down_left)
    return total + np.log(ts.einsum("ulul", tensor)) / 2**STEPS


def onsager_energy(beta):
    """Return the exact energy for each spin of the infinite lattice."""
    modulus = 2 * np.sinh(2 * beta) / np.cosh(2 * beta) ** 2
    integral = 2 / np.pi * ellipk(modulus**2)
    return -(1 + (2 * np.tanh(2 * beta) ** 2 - 1) * integral) / np.tanh(2 * beta)


def main():
    slope = ts.jit(ts.grad(log_partition))
    print(f"{'T / Tc':>8} {'energy':>12} {'Onsager':>12} {'error':>9}")
    for temperature in (0.8, 0.95, 1.05, 1.5):
        beta = CRITICAL / temperature
        energy, exact = -float(slope(beta)), onsager_energy(beta)
        print(f"{temperature:8.2f} {energy:12.7f} {exact:12.7f} {energy - exact:9.1e}")
        if not abs(energy - exact) < 1e-3:
            raise SystemExit("the energy differs from Onsager's")


if __name__ == "__main__":
    main()
