"""MLPerf's own checker on the log of a small run."""

import logging

import pytest
from mlperf_logging.compliance_checker import mlp_compliance


@pytest.mark.parametrize("changes", [{}, {"optimizer": "momentum", "lr": 0.05}], ids=["lars", "sgd"])
def test_the_checker_objects_only_to_the_accuracy(belfry, tiny_data, caplog, changes):
    job = {
        "recipe": "mlperf",
        "model": "resnet8",
        "data": tiny_data,
        "batch": 8,
        "epochs": 7,
        "epoch_steps": 1,
    }
    # With one sample the accuracy is 0 or 1, and the rules take neither.
    run = belfry.train(**job | changes, eval_samples=1, mllog=True)
    checker = mlp_compliance.make_checker("training", "4.0.0", quiet=False, werror=False)
    with caplog.at_level(logging.WARNING):
        valid, *_ = mlp_compliance.main(str(run / "mlperf.log"), "training_4.0.0/common.yaml", checker)
    objections = [record.getMessage() for record in caplog.records]
    assert not valid
    assert len(objections) == 1, objections
    assert "eval_accuracy" in objections[0]
    assert "0.7590" in objections[0]
