"""Public data sets in miniature: each image gets its right split and class, or the job does not start."""

import pytest

from harness import public_layouts
from harness.data_tools import check, follow_advice, put_data, shades

# The flags that lead to the right reading. Each is offered by the refusal before it.
READ = {
    "stanford_dogs": ["--layout folders"],
    "fgvc_aircraft": ["--train-name images_variant_train", "--val-name images_variant_val"],
    "describable_textures": ["--train-name train1", "--label-column folder", "--val-name val1"],
    "mit_indoor": [],
    "places365": [],
    "sun397": ["--layout inner-folders"],
    "mvtec_ad": ["--train-name train"],
    "imagenette": [],
    "online_products": ["--label-column super_class_id"],
    "eurosat": [],
    "state_farm": [],
    "roboflow": [],
    "raf_db": ["--split-column 1"],
    "breast_histopathology": ["--layout inner-names"],
    "waterbirds": ["--train-name 0", "--label-column y"],
}
UNOFFERED = {"waterbirds": {"val_name": "1"}}  # Without it the other numbered splits are left out.
REFUSED = {
    "dogs_vs_cats": "train holds images but no labels",
    "celeba": "2 subsets that could be the training split",
    "chest_xray14": "test_list.txt sets images aside",
    "mura": "train_labeled_studies.csv is about the images",
    "herbarium": "train_metadata.json is about the images",
}


def generate(belfry, name):
    miniature = public_layouts.Miniature()
    getattr(public_layouts, name)(miniature)
    put_data(belfry, miniature.files)
    return miniature.truth


def classes_of(labels):
    """The groups of images that share a label, whatever it is called."""
    return sorted(
        sorted(shade for shade in labels if labels[shade] == label) for label in set(labels.values())
    )


@pytest.mark.parametrize("name", READ)
def test_is_read_rightly(belfry, name):
    truth = generate(belfry, name)
    options = follow_advice(belfry, "d", READ[name]) | UNOFFERED.get(name, {})
    assert check(belfry, **options)["val"] == len(truth["val"])
    for split, labels in truth.items():
        if labels:
            assert classes_of(dict(shades(belfry, split=split, **options))) == classes_of(labels)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(belfry, name):
    generate(belfry, name)
    assert REFUSED[name] in belfry.refused("data", "check", data="d")
