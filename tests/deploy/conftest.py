import pytest

import detcli


@pytest.fixture(scope="session")
def exported(smoke_run, tmp_path_factory):
    return detcli.export(smoke_run.folder, out=tmp_path_factory.mktemp("onnx") / "m.onnx").file
