import gzip

import numpy as np
import pytest

from optim_ref.experiments.study import storage


@pytest.fixture(autouse=True)
def use_local_results(monkeypatch):
    monkeypatch.delenv(storage.LOCATION_VARIABLE, raising=False)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Fashion-MNIST's four files, with 48 training and 12 test images of noise."""
    directory, generator = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for prefix, count in ("train", 48), ("t10k", 12):
        pixels = generator.integers(256, size=(count, 28, 28), dtype=np.uint8)
        labels = generator.integers(10, size=count, dtype=np.uint8)
        for kind, header_size, array in ("images-idx3", 16, pixels), ("labels-idx1", 8, labels):
            content = gzip.compress(bytes(header_size) + array.tobytes())
            (directory / f"{prefix}-{kind}-ubyte.gz").write_bytes(content)
    return directory
