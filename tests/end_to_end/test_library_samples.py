"""The samples that are built on the library. Each exports, and checks against a known answer."""

from samples import failure_rates, heat_sink_design


def test_heat_sink_design(capsys):
    heat_sink_design.main()
    assert "0.25000 after" in capsys.readouterr().out


def test_failure_rates(capsys):
    failure_rates.main()
    assert "by quadrature" in capsys.readouterr().out
