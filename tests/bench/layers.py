"""Where one tower's time goes, by kind of layer, against the core's peak rate of multiply-adds."""

import argparse
import tempfile

from harness import Belfry, Process

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet50")
    parser.add_argument("--images", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--evaluate", action="store_true", help="only go forward, as predict does")
    parser.add_argument("--shapes", action="store_true", help="a row for each shape of layer")
    chosen = parser.parse_args()
    words = [chosen.model, chosen.images, chosen.rounds]
    words += ["evaluate" if chosen.evaluate else "train", "shapes" if chosen.shapes else "kinds"]
    with tempfile.TemporaryDirectory() as folder, Belfry(folder) as belfry:
        program = belfry.build / "tests/layers"
        if program.exists():
            print(Process([program, *words], belfry.folder / "layers").wait(timeout=3600).stdout, end="")
        else:
            print("skipped: it needs a build with the tests, on x86-64")
