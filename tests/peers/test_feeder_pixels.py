"""The feeder's pixels against torchvision on Pillow."""

import io
import math
import os
import shutil

import numpy as np
import pillow_avif  # noqa: F401 (registers itself with Pillow)
import pillow_heif
import pytest
import tfrecord
import timm.data
import torch
import webdataset
from PIL import Image, ImageOps
from torchvision import datasets, transforms
from torchvision.transforms.v2 import functional

from harness.data_tools import check, dump

EVALUATION = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
YUV_ROUNDING = 1.5
torch.set_num_threads(1)
pillow_heif.register_heif_opener()


def distance(ours, theirs):
    return np.abs(ours.astype(int) - np.asarray(theirs)).mean()


def load(path, background=128):
    # From memory, since Pillow garbles a turned TIFF if it maps the file.
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    if background is not None:
        behind = Image.new("RGBA", image.size, (background, background, background, 255))
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")


def distances_from_pillow(belfry, folder, transform, **options):
    images, _ = dump(belfry, "data", **options)
    return {
        path.name: distance(ours, transform(load(path)))
        for path, ours in zip(sorted(folder.iterdir()), images, strict=True)
    }


def texture(width, height, seed=0):
    coarse = np.random.default_rng(seed).integers(
        0, 256, (height // 4 + 1, width // 4 + 1, 3), dtype=np.uint8
    )
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def one_class(belfry):
    folder = belfry.folder / "data" / "class"
    folder.mkdir(parents=True)
    return folder


def linked(belfry, real_folder):
    folder = one_class(belfry)
    shutil.copytree(real_folder, folder, dirs_exist_ok=True, copy_function=os.symlink)
    folder.chmod(0o700)
    return folder


def repeated(belfry, image, count):
    image.save(belfry.folder / "image.bmp")
    (belfry.folder / "list.txt").write_text("image.bmp 0\n" * count)
    return "list.txt"


def test_imagenet_evaluation(belfry, real_data):
    images, labels = dump(belfry, real_data / "imagenet-300")
    theirs = datasets.ImageFolder(real_data / "imagenet-300", EVALUATION)
    assert labels.tolist() == theirs.targets
    worst = max(distance(ours, theirs[index][0]) for index, ours in enumerate(images))
    print(f"largest mean difference: {worst:.4f}")
    assert worst < 0.05


def test_unusual_files(belfry, real_data):
    folder = linked(belfry, real_data / "odd-images")
    (refused,) = check(belfry, "data", status=1)["damaged"]
    assert (os.path.basename(refused["file"]), refused["cause"]) == (
        "monkey12.jpg",
        "12-bit JPEG is not supported",
    )
    (folder / "monkey12.jpg").unlink()
    distances = distances_from_pillow(belfry, folder, EVALUATION)
    print(f"largest mean difference: {max(distances.values()):.4f}")
    assert {name: value for name, value in distances.items() if value >= 0.05} == {}


def test_phone_and_scanner_files(belfry, real_data):
    folder = linked(belfry, real_data / "phone-and-scanner-images")
    images, labels = dump(belfry, "data", crop_fraction=1)
    assert (labels == 0).all()  # None is damaged.
    # No peer reads this one, whose container breaks a rule: a blossom with transparent corners.
    (blossom,) = folder.glob("plum-blossom*")
    ours = images[sorted(folder.iterdir()).index(blossom)]
    assert (ours[0, 0] == 128).all() and ours.max() > 220
    blossom.unlink()
    distances = distances_from_pillow(belfry, folder, EVALUATION)
    print({name: f"{value:.3f}" for name, value in distances.items()})
    # The peers round differently on their way from YUV, and from 10 bits.
    rounded = {name for name in distances if name.endswith(".avif") or "_10_" in name}
    assert max(distances[name] for name in rounded) < YUV_ROUNDING
    assert max(distances[name] for name in distances.keys() - rounded) < 0.05


def test_every_mode_that_pillow_writes(belfry):
    folder, image = one_class(belfry), texture(45, 30)
    modes = {"bmp": "1 L P RGB RGBA", "png": "1 L LA P RGB RGBA", "jpg": "L RGB CMYK", "webp": "RGB RGBA"}
    modes |= {"gif": "1 L P", "tif": "1 L LA P RGB RGBA CMYK"}
    for extension, names in modes.items():
        for mode in names.split():
            converted = image.convert(mode)
            if "A" in mode:
                converted.putalpha(texture(45, 30, 1).convert("L"))
            converted.save(folder / f"{extension}-{mode}.{extension}")
    for extension in ("png", "gif"):
        image.quantize(4).save(folder / f"keyed.{extension}", transparency=2)
    image.save(folder / "keyed-rgb.png", transparency=image.getpixel((20, 20)))
    for extension in ("gif", "tif"):
        image.save(folder / f"pages.{extension}", save_all=True, append_images=[texture(45, 30, 2)])
    for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        image.save(folder / f"{compression}.tif", compression=compression, strip_size=1500)
    image.convert("1").save(folder / "fax.tif", compression="group4")
    image.save(folder / "big.tif", big_tiff=True)
    for transparency, background in (("grey", 128), ("white", 255), ("black", 0), ("ignore", None)):
        images, _ = dump(belfry, "data", image_size=30, crop_fraction=1, transparency=transparency)
        for path, ours in zip(sorted(folder.iterdir()), images, strict=True):
            assert distance(ours, transforms.CenterCrop(30)(load(path, background))) < 0.05, path.name


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif", "heic", "avif"])
def test_exif_orientation(belfry, extension):
    folder, exif, image = one_class(belfry), Image.Exif(), texture(62, 40)
    # With no colour, libraries cannot differ in how they enlarge chroma.
    image = image.convert("L").convert("RGB") if extension in ("heic", "avif") else image
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        image.save(folder / f"{orientation}.{extension}", exif=exif.tobytes())
        if extension == "tif":  # Palettes take another way through libtiff.
            image.convert("P").save(folder / f"{orientation}palette.tif", exif=exif.tobytes())
    transform = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(28)])
    assert max(distances_from_pillow(belfry, folder, transform, image_size=28).values()) < 0.05
    upright, _ = dump(belfry, "data", image_size=28)
    assert len({ours.tobytes() for ours in upright}) == len(upright)
    stored, _ = dump(belfry, "data", image_size=28, exif_orientation=False)
    if extension == "heic":
        assert np.array_equal(stored, upright)
    else:
        assert np.array_equal(stored, np.concatenate([upright[: len(upright) // 8]] * 8))


@pytest.mark.parametrize("extension", ["heic", "avif"])
def test_transparency_in_video_codecs(belfry, extension):
    folder, image = one_class(belfry), texture(64, 64).convert("L").convert("RGB")
    image.putalpha(texture(64, 64, 1).convert("L"))
    image.save(folder / f"a.{extension}")
    assert max(distances_from_pillow(belfry, folder, lambda whole: whole).values()) < 0.05


def test_a_damaged_heic_does_not_show_old_memory(belfry):
    folder, random, file = one_class(belfry), np.random.default_rng(0), io.BytesIO()
    texture(128, 128).save(file, "HEIF", quality=20)
    for number in range(400):
        damaged = bytearray(file.getvalue())
        damaged[random.integers(16, 700)] = random.integers(256)
        (folder / f"{number}.heic").write_bytes(damaged)
    first, second = (
        dump(belfry, "data", image_size=32, env={"MALLOC_PERTURB_": fill})[0] for fill in (1, 200)
    )
    assert first.any() and np.array_equal(first, second)


@pytest.mark.parametrize(("size", "fraction"), [(224, 0.95), (288, 1.0)])
def test_timm_evaluation(belfry, size, fraction):
    folder = one_class(belfry)
    for index, shape in enumerate([(500, 375), (333, 500), (100, 77), (1203, 901), (235, 300)]):
        texture(*shape).save(folder / f"{index}.bmp")
    whole = timm.data.create_transform(size, interpolation="bicubic", crop_pct=fraction)
    transform = transforms.Compose(whole.transforms[:2])
    images, _ = dump(belfry, "data", image_size=size, crop_fraction=fraction, interpolation="bicubic")
    for path, ours in zip(sorted(folder.iterdir()), images, strict=True):
        assert distance(ours, transform(load(path))) < 0.05, path.name


def test_shrinking_is_pillows_draft(belfry):
    path = one_class(belfry) / "large.jpg"
    texture(403, 301).save(path)
    images, _ = dump(belfry, "data", image_size=64, crop_fraction=1, augment="none", shrink=70)
    draft = Image.open(path)
    draft.draft("RGB", (70, 70))
    assert draft.size == (101, 76)
    assert distance(images[0], transforms.CenterCrop(64)(transforms.Resize(64)(draft))) < 0.05


def crop_boxes(belfry, width, height, count, **options):
    """Left, top, width, height and whether mirrored, read back from crops of an image of coordinates."""
    side = 32
    y, x = np.mgrid[:height, :width]
    ramps = Image.fromarray(np.stack([x, y, 0 * x], axis=-1).astype(np.uint8))
    images, _ = dump(belfry, repeated(belfry, ramps, count), image_size=side, **options)
    inner = np.arange(4, side - 4)
    step_x, first_x = np.polyfit(inner + 0.5, images[:, 0, inner, 0].T + 0.5, 1)
    step_y, first_y = np.polyfit(inner + 0.5, images[:, inner, 0, 1].T + 0.5, 1)
    left = np.minimum(first_x, first_x + side * step_x)
    return left, first_y, side * np.abs(step_x), side * step_y, step_x < 0


def assert_same_distribution(ours, theirs, slack):
    """Kolmogorov and Smirnov's test at 0.001, with each value known to within `slack`."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    limit = 1.95 * math.sqrt(1 / len(ours) + 1 / len(theirs))
    for first, second in ((ours, theirs), (theirs, ours)):
        below = np.searchsorted(second, first + slack, side="right") / len(second)
        assert (np.arange(1, len(first) + 1) / len(first) - below).max() < limit


@pytest.mark.parametrize(
    ("width", "height", "area", "aspect"),
    [(256, 192, (0.08, 1), (3 / 4, 4 / 3)), (64, 256, (0.2, 0.9), (0.5, 2))],
)
def test_crop_statistics(belfry, width, height, area, aspect):
    count, ranges = 5000, {"crop_area": f"{area[0]},{area[1]}", "crop_aspect": f"{aspect[0]},{aspect[1]}"}
    *ours, mirrored = crop_boxes(belfry, width, height, count, augment="resized-crop", **ranges)
    torch.manual_seed(0)
    blank = torch.empty(1, height, width)
    top, left, tall, wide = np.array(
        [transforms.RandomResizedCrop.get_params(blank, area, aspect) for _ in range(count)]
    ).T
    for mine, theirs in zip(ours, (left, top, wide, tall), strict=True):
        assert_same_distribution(mine, theirs, 0.6)
    assert_same_distribution(ours[2] / ours[3], wide / tall, 0.01)
    assert_same_distribution(np.sqrt(ours[2] * ours[3]), np.sqrt(wide * tall), 0.6)
    assert abs(mirrored.mean() - 0.5) < 0.025


def test_other_crop_samplings(belfry):
    """With crops so small that every try fits, each quantity follows the law that it is drawn from."""
    options = {"augment": "resized-crop", "crop_area": "0.1,0.4", "crop_aspect": "1,2"}
    even = np.linspace(0, 1, 1500)
    _, _, wide, tall, _ = crop_boxes(belfry, 200, 200, 1500, crop_sampling="tensorpack", **options)
    assert_same_distribution(wide * tall / 200**2, 0.1 + 0.3 * even, 0.005)
    assert_same_distribution(wide / tall, np.concatenate([1 + even, 1 / (1 + even)]), 0.02)
    _, _, wide, tall, _ = crop_boxes(belfry, 200, 200, 1500, crop_sampling="tensorflow", **options)
    assert_same_distribution(np.sqrt(wide * tall / 0.1) / 200, 1 + even, 0.01)
    assert_same_distribution(wide / tall, 1 + even, 0.02)


def test_scale_jitter(belfry):
    left, top, wide, tall, _ = crop_boxes(
        belfry, 256, 192, 2000, augment="scale-jitter", scale_range="1.25,2"
    )
    assert_same_distribution(32 * 192 / tall, np.tile(np.arange(40, 65), 100), 0.4)
    assert np.abs(wide / tall - 1).max() < 0.03
    assert_same_distribution(left / (256 - wide), np.linspace(0, 1, 2000), 0.02)
    assert_same_distribution(top / (192 - tall), np.linspace(0, 1, 2000), 0.06)


def test_pad_and_crop(belfry):
    image = texture(16, 16)
    images, _ = dump(belfry, repeated(belfry, image, 600), augment="pad-crop", pad=2)
    padded = transforms.Pad(2)(image)
    crops = [np.asarray(padded.crop((x, y, x + 16, y + 16))) for x in range(5) for y in range(5)]
    assert {ours.tobytes() for ours in images} == {
        crop[:, ::step].tobytes() for crop in crops for step in (1, -1)
    }


def recoloured(belfry, count, **options):
    image = texture(20, 20)
    images, _ = dump(belfry, repeated(belfry, image, count), augment="flip", flip_probability=0, **options)
    return functional.pil_to_tensor(image) / 255, images


@pytest.mark.parametrize(
    ("options", "change", "least", "greatest"),
    [
        ({"color_jitter": "0.4,0,0,0"}, functional.adjust_brightness, 0.6, 1.4),
        ({"color_jitter": "0,0.4,0,0"}, functional.adjust_contrast, 0.6, 1.4),
        ({"color_jitter": "0,0,0.4,0"}, functional.adjust_saturation, 0.6, 1.4),
        ({"color_jitter": "0,0,0,0.4"}, functional.adjust_hue, -0.4, 0.4),
        (
            {"blur_probability": 1, "blur_sigma": "0.5,2"},
            lambda x, sigma: functional.gaussian_blur(x, 23, sigma),
            0.5,
            2,
        ),
    ],
)
def test_colour_changes(belfry, options, change, least, greatest):
    """Each result is torchvision's for some amount, and the amounts are even over their range."""
    original, images = recoloured(belfry, 100, **options)
    amounts = np.linspace(least, greatest, 401)
    candidates = np.stack(
        [255 * change(original, float(amount)).permute(1, 2, 0).numpy() for amount in amounts]
    )
    distances = np.stack([np.abs(candidates - ours).mean(axis=(1, 2, 3)) for ours in images])
    assert distances.min(axis=1).max() < 0.5
    assert_same_distribution(amounts[distances.argmin(axis=1)], amounts, 0)


def test_grey(belfry):
    original, images = recoloured(belfry, 1000, grey_probability=0.2)
    colour, grey = (
        255 * x.permute(1, 2, 0).numpy() for x in (original, functional.rgb_to_grayscale(original, 3))
    )
    is_grey = np.abs(images - grey).max(axis=(1, 2, 3)) < 0.6
    assert abs(is_grey.mean() - 0.2) < 0.04
    assert np.abs(images[~is_grey] - colour).max() < 0.01


def test_lighting(belfry):
    grey = Image.new("RGB", (4, 4), (128, 128, 128))
    images, _ = dump(belfry, repeated(belfry, grey, 5000), augment="flip", lighting=0.5)
    values, vectors = np.linalg.eigh(np.cov(images[:, 0, 0].T.astype(float)))
    np.testing.assert_allclose(np.sqrt(values - 1 / 12) / (255 * 0.5), [0.0045, 0.0188, 0.2175], rtol=0.05)
    np.testing.assert_allclose(np.abs(vectors[:, 2]), [0.5675, 0.5808, 0.5836], atol=0.005)


def test_all_containers_give_the_same_batches(belfry):
    """Shards come from the webdataset and tfrecord packages; the order of folders from torchvision."""
    names = ["Zebra", "ant/b/c", "ant", "ant/b-c", "ant/b", "10", "9", "émeu"]
    for index in range(24):
        folder = belfry.folder / "folders" / names[index % len(names)]
        folder.mkdir(parents=True, exist_ok=True)
        texture(40 + index, 50, index).save(
            folder / f"{'aZ_'[index % 3]}{index}.{('jpg', 'png', 'webp')[index % 3]}"
        )
    samples = datasets.ImageFolder(belfry.folder / "folders").samples
    (belfry.folder / "list.txt").write_text("".join(f"{path} {label}\n" for path, label in samples))
    for kind in ("tar", "imagenet", "tfds"):
        (belfry.folder / kind).mkdir()
    for shard in range(3):
        tar = webdataset.TarWriter(f"{belfry.folder}/tar/train-{shard}.tar")
        imagenet = tfrecord.TFRecordWriter(f"{belfry.folder}/imagenet/train-0000{shard}-of-00003")
        tfds = tfrecord.TFRecordWriter(f"{belfry.folder}/tfds/set-train.tfrecord-0000{shard}-of-00003")
        for index, (path, label) in enumerate(samples[8 * shard : 8 * shard + 8]):
            with open(path, "rb") as file:
                encoded = file.read()
            tar.write(
                {"__key__": f"{'long' * 30 * shard}{index}", path.rsplit(".", 1)[1]: encoded, "cls": label}
            )
            imagenet.write({"image/encoded": (encoded, "byte"), "image/class/label": (label + 1, "int")})
            tfds.write({"image": (encoded, "byte"), "label": (label, "int")})
        for writer in (tar, imagenet, tfds):
            writer.close()

    training = {"image_size": 24, "augment": "resized-crop", "shuffle": True, "seed": 5}
    expected_images, expected_labels = dump(belfry, "folders", **training)
    assert expected_labels.tolist() != sorted(expected_labels) == [label for _, label in samples]
    for data in ("list.txt", "tar", "imagenet", "tfds"):
        images, labels = dump(belfry, data, **training)
        assert np.array_equal(images, expected_images) and np.array_equal(labels, expected_labels), data


def test_two_views_from_one_decoding_equal_those_from_the_whole_image(belfry):
    folder = one_class(belfry)
    for seed in range(24):
        texture(150 + seed, 131, seed).save(folder / f"{seed}.jpg")
    job = {"augment": "resized-crop", "image_size": 32}
    pairs, _ = dump(belfry, "data", objective="moco", **job)
    first, second = pairs.reshape(24, 2, 32, 32, 3).swapaxes(0, 1)
    assert np.array_equal(first, dump(belfry, "data", **job)[0])
    assert all(distance(a, b) > 1 for a, b in zip(first, second, strict=True))
    for jpeg in list(folder.glob("*.jpg")):
        load(jpeg).save(jpeg.with_suffix(".png"))
        jpeg.unlink()
    assert np.array_equal(pairs, dump(belfry, "data", objective="moco", **job)[0])
