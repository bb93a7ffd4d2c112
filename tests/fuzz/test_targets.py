"""The fuzz targets run without atheris, so that an API change cannot break them unnoticed."""

from itertools import islice

import pytest

from tests.fuzz.run import MODULES, load_target


@pytest.mark.parametrize("name", MODULES)
def test_target_accepts_its_first_seeds(name, tmp_path, monkeypatch):
    (directory := tmp_path / "target").mkdir()
    monkeypatch.chdir(directory)
    target = load_target(name)
    seeds = list(target.seeds())
    assert seeds
    for seed in islice(seeds, 3):
        target.check(seed)
