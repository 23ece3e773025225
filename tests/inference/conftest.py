import pytest

from tests.inference.scenes import patch_model


@pytest.fixture
def patches(monkeypatch):
    """Makes `predict` take the detector of coloured patches, which it returns."""
    model = patch_model()
    monkeypatch.setattr("detcli.api.predicting.load", lambda *arguments, **options: model)
    return model
