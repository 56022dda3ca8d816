"""Not even --overwrite lets --out replace a part of the data that a command reads."""

import pytest

from harness.data_tools import put

IMAGES = {f"d/images/x{i}.png": i for i in range(4)}
TABLE = "id,label\nx0,a\nx1,b\nx2,a\nx3,b\n"
RESULT = "file,label,prediction,probability\nimages/x0.png,a,a,0.5\nimages/x1.png,b,a,0.5\n"
FILES = IMAGES | {"d/train.csv": TABLE, "d/val.csv": TABLE, "names.csv": "a\nb\n"}


@pytest.fixture(scope="module")
def run(module_belfry):
    put(module_belfry, FILES)
    return module_belfry.train(model="resnet8", data="d/train.csv", batch=2, towers=1, steps=1)


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("eval --data d", "d/val.csv"),
        ("eval --data d", "d/train.csv"),
        ("eval --data d", "link.csv"),
        ("eval --data d/val.csv", "d/train.csv"),
        ("eval --data d/result.csv", "d/result.csv"),
        ("eval --data d/images --labels order.csv", "order.csv"),
        ("eval --data d --classes names.csv", "names.csv"),
        ("predict d", "d/train.csv"),
        ("predict d", "d/result.csv"),
        ("predict d/images", "d/train.csv"),
        ("predict d/images/x0.png", "d/train.csv"),
        ("predict d --classes names.csv", "names.csv"),
        ("data preview --data d", "d/images/x1.png"),
    ],
)
def test_the_data_is_not_replaced(belfry, run, command, out):
    put(belfry, FILES | {"d/result.csv": RESULT, "order.csv": "a\nb\na\nb\n"})
    (belfry.folder / "link.csv").symlink_to("d/val.csv")
    before = (belfry.folder / out).read_bytes()
    weights = {} if command.startswith("data") else {"weights": run}
    assert "give another --out" in belfry.refused(*command.split(), out=out, overwrite=True, **weights)
    assert (belfry.folder / out).read_bytes() == before


@pytest.mark.parametrize("command", ["eval --data d", "predict d"])
def test_an_earlier_result_among_the_data_is_replaced(belfry, run, command):
    put(belfry, FILES)
    belfry.run(*command.split(), weights=run, out="d/scores.csv")
    before = (belfry.folder / "d/scores.csv").read_text()
    belfry.run(*command.split(), weights=run, out="d/scores.csv", mean="0,0,0", overwrite=True)
    assert (belfry.folder / "d/scores.csv").read_text() != before
