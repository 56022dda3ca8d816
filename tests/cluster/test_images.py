"""Images are what a person sees: upright, over a background, at their own depth, in every format."""

import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from harness import read_safetensors
from harness.data_tools import check, dump, put
from harness.formats import bmp
from harness.image_files import exif, gif, png, png_chunk, tiff

SIDE = 20
SEEDS = Path(__file__).parents[1] / "fuzz/seeds/image"
DECODING = ("exif-orientation", "transparency", "bit-depth")


def noise(channels, bits=8):
    values = np.random.default_rng(channels).integers(0, 1 << bits, (SIDE, SIDE, channels))
    return values.astype(np.uint8 if bits == 8 else np.uint16)


def put_images(belfry, files):
    """In two classes, and so that the index has them in this order."""
    shutil.rmtree(belfry.folder / "d", ignore_errors=True)
    put(belfry, {f"d/{'ab'[index > 0]}/{index:02}.png": data for index, data in enumerate(files)})


def assert_pixels(belfry, cases, **options):
    """`cases` pairs files with their pixels, which may be grey."""
    put_images(belfry, [file for file, _ in cases])
    images, _ = dump(belfry, "d", image_size=SIDE, crop_fraction=1, **options)
    wrong = [index for index, (_, expected) in enumerate(cases) if not (images[index] == expected).all()]
    assert not wrong


def over(samples, background):
    colour, alpha = samples[..., :-1], samples[..., -1:] / 255
    return colour if background is None else np.round(colour * alpha + background * (1 - alpha))


def bmp_with_alpha(rgba):
    masks = struct.pack("<IIII", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    return bmp(SIDE, -SIDE, 32, 6, masks, rgba.tobytes())


@pytest.mark.parametrize(("transparency", "background"), [(None, 128), ("white", 255), ("ignore", None)])
def test_transparency(belfry, transparency, background):
    cases = [(write(noise(n)), over(noise(n), background)) for write in (png, tiff) for n in (2, 4)]
    cases.append((bmp_with_alpha(noise(4)), over(noise(4), background)))
    cases.append((bmp_with_alpha(noise(4) * np.uint8([1, 1, 1, 0])), noise(4)[..., :3]))
    cases.append((png(noise(4, 16)), over(noise(4, 16) >> 8, background)))
    cases.append((tiff(noise(4), tags={338: [0]}), noise(4)[..., :3]))  # A band that is no alpha.
    assert_pixels(belfry, cases, **({"transparency": transparency} if transparency else {}))


def test_dark_and_light_drawings_both_show(belfry):
    alpha = 255 * np.eye(SIDE, dtype=np.uint8)[..., None]
    drawings = [np.dstack([np.full_like(alpha, ink), alpha]) for ink in (0, 255)]
    cases = [(png(drawing), np.where(alpha, drawing[..., :1], 128)) for drawing in drawings]
    premultiplied = np.full((SIDE, SIDE, 2), 51, np.uint8)  # White, a fifth opaque.
    assert_pixels(belfry, [*cases, (tiff(premultiplied, tags={338: [1]}), 153)])


def test_sixteen_bit_files_fill_the_range(belfry):
    cases = [
        (write(noise(channels, bits).astype(np.uint16)), noise(channels, bits) >> (bits - 8))
        for write in (png, tiff)
        for channels in (1, 3)
        for bits in (8, 10, 12, 14, 16)
    ]
    cases.append((png(np.dstack([noise(1, 12), np.full((SIDE, SIDE), 65535, np.uint16)])), noise(1, 12) >> 4))
    cases.append((tiff(noise(1, 12), tags={262: [0]}), 255 - (noise(1, 12) >> 4)))  # 0 is white.
    assert_pixels(belfry, cases)
    stated = [(png(noise(1, bits)), np.minimum(noise(1, bits) >> 4, 255)) for bits in (10, 12, 16)]
    assert_pixels(belfry, [*stated, (png(noise(1)), noise(1))], bit_depth=12)


def test_every_arrangement_of_a_tiff(belfry):
    cases = [
        (tiff(noise(4, bits), order, planar, tile), over(noise(4, bits) >> (bits - 8), 128))
        for bits in (8, 16)
        for order in "<>"
        for planar in (False, True)
        for tile in (None, 16)
    ]
    assert_pixels(belfry, cases)


def test_gif(belfry):
    palette, indices = noise(3).reshape(-1, 3)[:128], noise(1)[..., 0] // 2
    framed = np.full((SIDE, SIDE, 3), 128)
    framed[3:8, 2:11] = palette[indices[:5, :9]]
    keyed = np.where(indices[..., None] == indices[0, 0], 128, palette[indices])
    cases = [
        (gif(indices, palette), palette[indices]),
        (gif(indices, palette, interlaced=True), palette[indices]),
        (gif(indices, palette, transparent=indices[0, 0]), keyed),
        (gif(indices[:5, :9], palette, screen=(SIDE, SIDE), corner=(2, 3)), framed),
        (gif(indices, palette, screen=(1, 1)), palette[indices]),
    ]
    assert_pixels(belfry, cases)


def test_orientation_is_honoured_unless_turned_off(belfry):
    stored = noise(3)
    files = [png(stored, png_chunk(b"eXIf", exif(6))), tiff(stored, tags={274: [6]})]
    assert_pixels(belfry, [(file, np.rot90(stored, -1)) for file in files])
    assert_pixels(belfry, [(file, stored) for file in files], exif_orientation=False)


def test_files_that_have_no_one_look_are_named(belfry):
    faults = [
        (tiff(noise(1).astype(np.float32), tags={339: [3]}), "floating-point"),
        (tiff(noise(13, 16), tags={262: [1]}), "13 bands"),
        (tiff(noise(3), tags={254: [1]}), "thumbnail"),
        (tiff(noise(3), tags={259: [34712]}), "compression 34712"),
        (tiff(noise(3), tile=32, tags={322: [1 << 14], 323: [1 << 14]}), "tiles"),
        (gif(noise(1)[..., 0] // 2, noise(3).reshape(-1, 3)[:128])[:-300], "cut short"),
        ((SEEDS / "alpha.avif").read_bytes()[:-30], "AVIF cannot be decoded"),
        ((SEEDS / "ramp.heic").read_bytes()[:-30], "HEIC cannot be decoded"),
    ]
    put_images(belfry, [file for file, _ in faults])
    for row, (_, words) in zip(check(belfry, "d", status=1)["damaged"], faults, strict=True):
        assert words in row["cause"]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"max_pixels": 50}, "--max-pixels"), ({"extra_formats": False}, "--extra-formats")],
)
def test_limits_hold_for_the_extra_formats(belfry, options, words):
    put_images(
        belfry, [(SEEDS / name).read_bytes() for name in ("keyed.gif", "fax.tif", "ramp.heic", "alpha.avif")]
    )
    assert check(belfry, "d")["damaged"] == []
    assert [words in row["cause"] for row in check(belfry, "d", status=1, **options)["damaged"]] == [True] * 4


@pytest.mark.parametrize(("seed", "library"), [("ramp.heic", "libheif"), ("turned.avif", "libavif")])
def test_a_missing_library_stops_the_job_and_replaces_no_image(belfry, tiny_data, seed, library):
    data = shutil.copytree(tiny_data, belfry.folder / "data")
    shutil.copy(SEEDS / seed, data / "train/class-0/00000a.png")
    # Empty files, found before the real ones, fail to load.
    put(belfry, {f"hidden/{library}.so.{version}": b"" for version in range(30)})
    paths = [str(belfry.folder / "hidden"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    env = {"LD_LIBRARY_PATH": ":".join(paths)}
    job = {"model": "resnet8", "batch": 97, "towers": 1, "steps": 1, "device": "cpu", "dir": "run"}
    failed = belfry.run("train", data=data, env=env, status=1, **job)
    assert f"install the package {library}" in failed.stderr and "take its place" not in failed.stderr
    assert f"install the package {library}" in belfry.refused("data", "check", data=data, env=env)
    belfry.run("data", "check", data=tiny_data, env=env)


def test_weights_keep_their_decoding_and_new_runs_take_todays(belfry, tiny_data):
    job = {"model": "resnet8", "data": tiny_data, "batch": 16, "towers": 1, "steps": 1}
    old = belfry.train("old", exif_orientation=False, transparency="ignore", bit_depth=12, **job)
    put(
        belfry,
        {"drawing.png": png(noise(4), png_chunk(b"eXIf", exif(3))), "plain.png": png(noise(4)[..., :3])},
    )
    lines = belfry.run("predict", "drawing.png", "plain.png", weights=old, json=True).stdout.splitlines()
    assert json.loads(lines[0])["probabilities"] == json.loads(lines[1])["probabilities"]
    _, metadata = read_safetensors(belfry.train("new", weights=old, **job))
    assert [metadata[name] for name in DECODING] == ["true", "grey", "12"]
