import pytest
from helpers import H100_RUN


@pytest.fixture(autouse=True)
def stored_costs(request, monkeypatch):
    """Simulated programs get the costs of a stored run, which no new record changes.

    Real profiles get the shipped costs, as a user's would.
    """
    if "corpus" not in request.fixturenames:
        monkeypatch.setattr("bench.explain.analysis.costs.RESULTS", H100_RUN.parent)
