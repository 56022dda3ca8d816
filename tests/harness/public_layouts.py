"""Twenty public data sets in miniature, laid out as they are downloaded, each with its right reading."""

import json


class Miniature:
    """Every image has a shade of its own, so that a dump shows which split and label it was given."""

    def __init__(self):
        self.files = {}
        self.truth = {
            "train": {},
            "val": {},
        }  # From shade to class. Empty if Belfry cannot get at the labels.

    def image(self, path, split=None, label=None):
        shade = self.files[path] = len(self.files) + 1
        if split in self.truth:
            self.truth[split][shade] = label

    def row(self, path, line, header=None):
        self.files[path] = self.files.get(path, header + "\n" if header else "") + line + "\n"


def rows(classes, splits):
    """A (serial number, split, class number, class) for each image. A class has 4 to train on, else 2."""
    order = [
        (split, k, name)
        for split in splits
        for _ in range(4 if split == "train" else 2)
        for k, name in enumerate(classes)
    ]
    return [(n, *rest) for n, rest in enumerate(order, 1)]


def stanford_dogs(m):
    """Class folders. The official split is in MATLAB files, so at best everything is for training."""
    for n, _, _, name in rows(
        ["n02085620-Chihuahua", "n02085782-Japanese_spaniel", "n02085936-Maltese_dog"], ["train"]
    ):
        m.image(f"Images/{name}/{name[:9]}_{n}.jpg", "train", name)
        m.files[f"Annotation/{name}/{name[:9]}_{n}"] = "<annotation></annotation>\n"
    for name in ("file_list", "train_list", "test_list"):
        m.files[f"lists/{name}.mat"] = b"MATLAB 5.0 MAT-file\0\0"


def fgvc_aircraft(m):
    """Lists for three kinds of label and four splits. The usual task is the variant."""
    for n, split, k, name in rows(["707-320", "Cessna 172", "Cessna 208"], ["train", "val", "test"]):
        m.image(f"data/images/{n:07}.jpg", split, name)
        m.row("data/images_box.txt", f"{n:07} 3 {n} 90 70")
        for part in [split] + ["trainval"] * (split != "test"):
            m.row(f"data/images_{part}.txt", f"{n:07}")
            m.row(f"data/images_variant_{part}.txt", f"{n:07} {name}")
            m.row(f"data/images_manufacturer_{part}.txt", f"{n:07} {'Cessna' if k else 'Boeing'}")
    m.files["data/variants.txt"] = "707-320\nCessna 172\nCessna 208\n"


def describable_textures(m):
    """Class folders, and lists of paths for several folds. The first fold is the usual one."""
    for n, split, _, name in rows(["banded", "dotted", "woven"], ["train", "val", "test"]):
        m.image(f"images/{name}/{name}_{n:04}.jpg", split, name)
        m.row(f"labels/{split}1.txt", f"{name}/{name}_{n:04}.jpg")
        other = {"train": "test", "val": "train", "test": "val"}[split]
        m.row(f"labels/{other}2.txt", f"{name}/{name}_{n:04}.jpg")
        m.row("labels/labels_joint_anno.txt", f"{name}/{name}_{n:04}.jpg {name} {'lined ' * (n % 2)}")


def mit_indoor(m):
    """Class folders, of which two lists choose a part."""
    for n, split, _, name in rows(["bakery", "casino", "gym"], ["train", "val", "unused"]):
        m.image(f"Images/{name}/{name}{n}.jpg", split, name)
        if split != "unused":
            m.row("TrainImages.txt" if split == "train" else "TestImages.txt", f"{name}/{name}{n}.jpg")


SCENES = [
    "a/abbey",
    "a/apartment_building/outdoor",
    "b/bakery/shop",
    "b/barn",
    "c/church/indoor",
    "c/church/outdoor",
]


def places365(m):
    """Folders by first letter, a flat validation folder, and a list for each."""
    for n, split, k, name in rows(SCENES, ["train", "val", "test"]):
        if split == "train":
            m.image(f"data_256/{name}/{n:08}.jpg", split, k)
            m.row("places365_train_standard.txt", f"/{name}/{n:08}.jpg {k}")
        else:
            m.image(f"{split}_256/Places365_{split}_{n:08}.jpg", split, k)
            m.row(f"places365_{split}.txt", f"Places365_{split}_{n:08}.jpg" + f" {k}" * (split == "val"))
    m.files["categories_places365.txt"] = "".join(f"/{name} {k}\n" for k, name in enumerate(SCENES))


def sun397(m):
    """The classes are the innermost folders, not the letters."""
    for n, _, k, name in rows(SCENES, ["train"]):
        m.image(f"SUN397/{name}/sun_{n}.jpg", "train", k)
    m.files["SUN397/ClassName.txt"] = "".join(f"/{name}\n" for name in SCENES)


def dogs_vs_cats(m):
    """The labels are in the files' names. The only table holds placeholders."""
    for n, split, _, name in rows(["cat", "dog"], ["train", "test"]):
        m.image(f"train/{name}.{n}.jpg" if split == "train" else f"test1/{n}.jpg")
        if split == "test":
            m.row("sampleSubmission.csv", f"{n},0", "id,label")


def celeba(m):
    """Attributes, boxes and the partition are in three tables. None of them alone is a task."""
    for n, split, k, _ in rows("ab", ["train", "val", "test"]):
        m.image(f"img_align_celeba/img_align_celeba/{n:06}.jpg")
        m.row(
            "list_attr_celeba.csv",
            f"{n:06}.jpg,{2 * k - 1},{1 if n % 3 else -1},1",
            "image_id,Male,Smiling,Young",
        )
        m.row("list_bbox_celeba.csv", f"{n:06}.jpg,{n},71,226,313", "image_id,x_1,y_1,width,height")
        m.row(
            "list_eval_partition.csv",
            f"{n:06}.jpg,{['train', 'val', 'test'].index(split)}",
            "image_id,partition",
        )


def chest_xray14(m):
    """An image may have several findings."""
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Gender"
    for n, split, _, name in rows(["No Finding", "Hernia", "Effusion", "Effusion|Hernia"], ["train", "test"]):
        m.image(f"images_00{n % 2 + 1}/images/{n:08}_000.png")
        m.row("Data_Entry_2017.csv", f"{n:08}_000.png,{name},0,{n},{'MF'[n % 2]}", header)
        m.row("train_val_list.txt" if split == "train" else "test_list.txt", f"{n:08}_000.png")


def mura(m):
    """The tables label studies, which are folders. The body parts are not the classes."""
    for n, split, k, name in rows(["negative", "positive"], ["train", "valid"]):
        part = "XR_ELBOW" if n % 4 < 2 else "XR_HAND"
        study = f"MURA-v1.1/{split}/{part}/patient{n:05}/study{1 + (n % 3 == 0)}_{name}/"
        m.image(study + "image1.png")
        m.row(f"MURA-v1.1/{split}_image_paths.csv", study + "image1.png")
        m.row(f"MURA-v1.1/{split}_labeled_studies.csv", f"{study},{k}")


def mvtec_ad(m):
    """Each object has splits, and masks beside them. The objects are the classes."""
    for n, split, _, name in rows(["bottle", "cable", "screw"], ["train", "val"]):
        kind = "good" if split == "train" or n % 2 else "broken"
        m.image(f"{name}/{'train' if split == 'train' else 'test'}/{kind}/{n:03}.png", split, name)
        if kind == "broken":
            m.image(f"{name}/ground_truth/broken/{n:03}_mask.png")


def imagenette(m):
    """Splits of class folders, and a table of labels with more and more noise."""
    classes = ["n01440764", "n02102040", "n02979186"]
    for n, split, k, name in rows(classes, ["train", "val"]):
        m.image(f"{split}/{name}/{name}_{n}.JPEG", split, name)
        noisy = classes[(k + (n % 2 and split == "train")) % 3]
        line = f"{split}/{name}/{name}_{n}.JPEG,{name},{noisy},{split == 'val'}"
        m.row("noisy_imagenette.csv", line, "path,noisy_labels_0,noisy_labels_50,is_valid")


def online_products(m):
    """The path comes last. The two splits share only the coarse classes, which are the folders."""
    for n, split, k, name in rows(["bicycle", "chair", "kettle"], ["train", "val"]):
        m.image(f"{name}_final/{1110 + n}_0.JPG", split, k)
        for table in (
            "Ebay_train.txt" if split == "train" else "Ebay_test.txt",
            "Ebay_info.txt",
            f"{name}_final.txt",
        ):
            line = f"{n} {(n - 1) // 6 * 3 + k + 1} {k + 1} {name}_final/{1110 + n}_0.JPG"
            m.row(table, line, "image_id class_id super_class_id path")


def eurosat(m):
    """Class folders, and a table for each split with an index, a number and a name."""
    for n, split, k, name in rows(["AnnualCrop", "Forest", "River"], ["train", "val", "test"]):
        m.image(f"{name}/{name}_{n}.jpg", split, name)
        m.row(
            f"{split.replace('val', 'validation')}.csv",
            f"{n * 7},{name}/{name}_{n}.jpg,{k},{name}",
            ",Filename,Label,ClassName",
        )
    m.files["label_map.json"] = json.dumps({"AnnualCrop": 0, "Forest": 1, "River": 2})


def state_farm(m):
    """Class folders, a table that agrees with them, and placeholders for the flat test folder."""
    for n, split, _, name in rows(["c0", "c1", "c2"], ["train", "test"]):
        if split == "train":
            m.image(f"imgs/train/{name}/img_{n}.jpg", split, name)
            m.row("driver_imgs_list.csv", f"p00{n % 2},{name},img_{n}.jpg", "subject,classname,img")
        else:
            m.image(f"imgs/test/img_{n}.jpg")
            m.row("sample_submission.csv", f"img_{n}.jpg,0.1,0.1,0.1", "img,c0,c1,c2")


def roboflow(m):
    """Flat splits, each with a one-hot table that has spaces after its commas."""
    for n, split, k, name in rows(["paper", "rock", "scissors"], ["train", "val", "test"]):
        folder, file = split.replace("val", "valid"), f"IMG_{n}_jpg.rf.{n * 7919:08x}.jpg"
        m.image(f"{folder}/{file}", split, name)
        m.row(
            f"{folder}/_classes.csv",
            ", ".join([file] + [str(int(k == j)) for j in range(3)]),
            "filename, paper, rock, scissors",
        )
    m.files["README.roboflow.txt"] = "Rock Paper Scissors - v1\n========\n\nIt includes 24 images.\n"


def raf_db(m):
    """One list for both splits, which only the files' names tell apart."""
    for n, split, k, _ in rows("abc", ["train", "val"]):
        file = f"{split.replace('val', 'test')}_{n:05}.jpg"
        m.image(f"Image/original/{file}", split, k)
        m.row("EmoLabel/list_patition_label.txt", f"{file} {k + 1}")


def breast_histopathology(m):
    """A folder for each patient, with the classes inside. Not every patient has both."""
    for n, _, k, _ in rows("ab", ["train", "train"]):
        patient = 10253 + (n - 1) // 4
        label = 0 if patient == 10256 else k
        m.image(f"{patient}/{label}/{patient}_idx5_x{n}_class{label}.png", "train", label)


def herbarium(m):
    """The labels are in COCO's JSON. The folders only spread the files."""
    images, labels = [], []
    for n, split, k, _ in rows("abcdef", ["train", "test"]):
        path = f"{k // 2:03}/{k:02}/{k:05}__{n:03}.jpg" if split == "train" else f"{n % 2:03}/test-{n:06}.jpg"
        m.image(f"{split}_images/{path}")
        if split == "train":
            images.append({"file_name": path, "image_id": n})
            labels.append({"category_id": k, "image_id": n})
        else:
            m.row("sample_submission.csv", f"{n},0", "Id,Predicted")
    m.files["train_metadata.json"] = json.dumps({"annotations": labels, "images": images}, indent=1)


def waterbirds(m):
    """The label is `y`, not the folder, and the splits are numbered."""
    for n, split, k, name in rows(
        ["001.Albatross", "002.Auklet", "009.Blackbird", "013.Bobolink"], ["train", "val", "test"]
    ):
        m.image(f"{name}/bird_{n}.jpg", split, k < 2)
        number = ["train", "val", "test"].index(split)
        line = f"{n},{name}/bird_{n}.jpg,{int(k < 2)},{number},{n % 2},/o/ocean/{n:08}.jpg"
        m.row("metadata.csv", line, "img_id,img_filename,y,split,place,place_filename")
