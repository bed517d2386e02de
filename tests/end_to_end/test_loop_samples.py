"""The samples that are built on loops. Each checks its own result against a known answer."""

from samples import fit_ode, hamiltonian_monte_carlo


def test_fit_ode(capsys):
    fit_ode.main()
    assert "fitted rates" in capsys.readouterr().out


def test_hamiltonian_monte_carlo(capsys):
    hamiltonian_monte_carlo.main()
    assert "32,000 draws" in capsys.readouterr().out
