"""The built-in recipes with data, and one job as JSON."""

import json
import sys
from pathlib import Path

out = Path(sys.argv[1])
for recipe in (Path(__file__).parents[3] / "deploy/recipes").glob("*.yaml"):
    lines = [line for line in recipe.read_text().splitlines() if not line.startswith(("#", "data:"))]
    (out / recipe.name).write_text("\n".join([*lines, "data: x"]))
job = {"model": "resnet8", "data": "x", "steps": "9", "lr-points": "0:0.1,3:0.2", "lr-interpolate": "true"}
(out / "job.json").write_text(json.dumps(job))
