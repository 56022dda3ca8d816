"""ONNX Runtime's side of predict.py: MODE MODEL FOLDER. Prints each image's class, as JSON.

In the mode "streams" each core decodes and runs one image at a time.
In "batches" all cores decode a batch, and then run it.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnxruntime
from PIL import Image

SIDE, RESIZED, BATCH = 224, 256, 8
MEAN, STD = (
    255 * numpy.array(x, "float32")[:, None, None] for x in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
)


def prepare(path):
    """Resizes only the part that the crop keeps, which spares the peer some work."""
    image = Image.open(path).convert("RGB")
    side = min(image.size) * SIDE / RESIZED
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    return (numpy.asarray(image).transpose(2, 0, 1).astype("float32", order="C") - MEAN) / STD


def main(mode, model, folder):
    cores, files = len(os.sched_getaffinity(0)), sorted(Path(folder).iterdir())
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if mode == "streams" else cores
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)

    def classify(images):
        return session.run(["classes"], {"input": numpy.stack(images)})[0].tolist()

    with ThreadPoolExecutor(cores) as pool:
        if mode == "streams":
            return list(pool.map(lambda path: classify([prepare(path)])[0], files))
        batches = (files[first : first + BATCH] for first in range(0, len(files), BATCH))
        return [found for batch in batches for found in classify(list(pool.map(prepare, batch)))]


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
