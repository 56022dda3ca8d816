"""One step at the size that is timed, where cuDNN takes other engines than for small tensors."""

import math
import struct
import tempfile
import zlib
from pathlib import Path

from models import damp_blocks, is_kernel, is_variance, tensor_bytes, worst_update
from programs import HERE, SkipError, records, require

TILE, IDX_HEADER_BYTES, CLASSES = 28, 16, 4
# How far the loss, a running variance's change and a kernel's may be off. The first two come from the forward
# pass alone. In the last, rounding flips ReLUs next to zero; a wrong gradient is off by 100%.
TOLERANCES = {"tf32": (0.002, 0.01, 0.3), "bf16": (0.02, 0.05, 0.7)}


def png(pixels, side):
    def block(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    rows = b"".join(b"\0" + pixels[start : start + 3 * side] for start in range(0, len(pixels), 3 * side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + block(b"IHDR", header)
        + block(b"IDAT", zlib.compress(rows, 1))
        + block(b"IEND", b"")
    )


def write_mosaics(folder, count, side):
    """Class folders of images whose channels are each tiled with other Fashion-MNIST pictures."""
    pictures = (HERE / "fashion-mnist/train-images-idx3-ubyte").read_bytes()[IDX_HEADER_BYTES:]
    across = side // TILE
    for image in range(count):
        pixels = bytearray(3 * side * side)
        for channel in range(3):
            starts = (
                ((image * 3 + channel) * 13 + y // TILE * across + x) * TILE * TILE + y % TILE * TILE
                for y in range(side)
                for x in range(across)
            )
            pixels[channel::3] = b"".join(pictures[start : start + TILE] for start in starts)
        path = folder / "train" / str(image % CLASSES) / f"{image}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(pixels, side))


def compare(what, actual, expected, initial, tolerances):
    """`actual` and `expected` are each a folder with a model, and a loss."""
    of_loss, of_variance, of_kernel = tolerances
    require(
        math.isclose(actual[1], expected[1], rel_tol=of_loss),
        f"{what}: the loss is {actual[1]}, not {expected[1]}",
    )
    for wanted, tolerance in ((is_variance, of_variance), (is_kernel, of_kernel)):
        name, error = worst_update(actual[0], expected[0], initial, wanted)
        require(error < tolerance, f"{what}: the update of {name} is off by {error:.1%}")
    return f"{what} {error:.1%}"


def full_size(programs):
    """All the data is one tower, so its order does not matter. At a rate of 1, updates are gradients."""
    size = programs.sizes["full_size"]
    data = Path(tempfile.mkdtemp(dir=programs.scratch))
    write_mosaics(data, size["batch"], size["image_size"])
    job = size | {
        "data": data / "train",
        "val": "none",
        "augment": "none",
        "crop_fraction": 1,
        "num_classes": 1000,
    }
    job |= {"towers": 1, "steps": 1}
    initial, _ = programs.train(**job | {"batch": 2}, lr=1e-30, bn_momentum=0, device="cpu")
    damp_blocks(initial)
    job |= {"weights": initial / "model.safetensors", "lr": 1, "weight_decay": 0}

    steps = {}
    for precision in TOLERANCES:
        run, again = (programs.train(**job, precision=precision)[0] for _ in range(2))
        require(tensor_bytes(run) == tensor_bytes(again), f"two runs in {precision} gave other bits")
        steps[precision] = run, records(run, "step")[0]["loss"]
    verdicts = [compare("bf16 to tf32", steps["bf16"], steps["tf32"], initial, TOLERANCES["bf16"])]
    try:
        result = programs.torch(
            "torch_step.py", size["model"], initial / "model.safetensors", data / "train", data
        )
    except SkipError as reason:
        raise SkipError(f"{reason}; without them: equal bits twice; {verdicts[0]}") from reason
    for precision, step in steps.items():
        verdicts.append(
            compare(f"{precision} to PyTorch", step, (data, result["loss"]), initial, TOLERANCES[precision])
        )
    return "equal bits twice; worst kernel's update: " + ", ".join(verdicts)
