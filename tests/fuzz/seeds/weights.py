"""One small file of each kind that --weights and a resuming chief read."""

import json
import struct
import sys
from pathlib import Path

import numpy as np

out = Path(sys.argv[1])


def write_safetensors(name, header, data_bytes):
    text = json.dumps(header).encode()
    (out / name).write_bytes(struct.pack("<Q", len(text)) + text + bytes(data_bytes))


stem = {"dtype": "F16", "shape": [16, 3, 3, 3], "data_offsets": [0, 864]}
head = {"dtype": "BF16", "shape": [2, 4], "data_offsets": [864, 880]}
write_safetensors("foreign", {"module.conv1.weight": stem, "module.fc.weight": head}, 880)
copies = ["model.0.weight", "ema.stem.conv.weight", "ema.resnet.embedder.embedder.convolution.weight"]
write_safetensors("copies", dict.fromkeys(copies, stem) | {"model.head.1.weight": head}, 880)

counters = """checkpoint-format belfry step total-steps updates skipped-in-a-row loss-scale
    steps-at-loss-scale
    evaluated-step best-step best-accuracy val-samples data-fingerprint data-image-size target-reached"""
job = {"model": "resnet8", "data": "x", "steps": "2", "batch": "4"}
metadata = dict.fromkeys(counters.split(), "1") | {"train-samples": "9", "model": "resnet8", "mean": "0,0,1"}
write_safetensors("checkpoint", {"__metadata__": metadata | {"job": json.dumps(job), "classes": '["a"]'}}, 0)

arrays = {
    "conv0/W:0": np.ones((2, 2, 3, 2), np.float32),
    "group0/block1/conv1/bn/mean/EMA": np.ones(2, np.float16),
    "linear/W": np.ones((3, 2)).T,
    "global_step": np.int64(5),
}
np.savez(out / "stored.npz", **arrays)
np.savez_compressed(out / "deflated.npz", **arrays)

preprocessing = {"input_size": [3, 8, 8], "crop_pct": 0.9, "mean": [0, 0.5, 1], "interpolation": "bicubic"}
config = {
    "architecture": "other",
    "model_args": {"in_chans": 3},
    "label_names": ["a", "b"],
    "pretrained_cfg": preprocessing,
}
(out / "config.json").write_text(json.dumps(config))
config = {"model_type": "resnet", "downsample_in_bottleneck": True, "id2label": {"1": "b", "0": "a"}}
(out / "transformers.json").write_text(json.dumps(config))
