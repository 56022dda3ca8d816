"""Fine-tunes a timm model on a folder that has one subfolder of images for each class."""

import argparse

import timm.optim
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from belfry_torch import Tower, fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos")
parser.add_argument("--model", default="resnet18.a1_in1k")
parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--image-size", type=int, default=224)
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch", type=int, default=32, help="even, and at most the number of training images")
parser.add_argument("--dir", default="runs/finetune")
job = parser.parse_args()

torch.manual_seed(0)
augmented, plain = ImageFolder(job.photos), ImageFolder(job.photos)
model = timm.create_model(job.model, pretrained=job.pretrained, num_classes=len(plain.classes))
preparation = timm.data.resolve_model_data_config(model) | {"input_size": job.image_size}
augmented.transform = timm.data.create_transform(**preparation, is_training=True, scale=(0.4, 1))
plain.transform = timm.data.create_transform(**preparation)

order = torch.randperm(len(plain)).tolist()
val, train = Subset(plain, order[: len(order) // 5]), Subset(augmented, order[len(order) // 5 :])


def loss(batch: tuple[Tensor, Tensor], tower: Tower) -> Tensor:
    images, labels = batch
    return F.cross_entropy(model(images), labels, label_smoothing=0.1)


def metrics(batch: tuple[Tensor, Tensor], tower: Tower) -> dict[str, Tensor]:
    images, labels = batch
    logits = model(images)
    return {"loss": F.cross_entropy(logits, labels), "accuracy": (logits.argmax(1) == labels).float().mean()}


model.to("cuda" if torch.cuda.is_available() else "cpu")
steps = job.epochs * (len(train) // job.batch)
optimizer = torch.optim.AdamW(timm.optim.param_groups_weight_decay(model, 0.05), lr=1e-3)
scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=max(steps, 1))
fit(
    model, loss, train, optimizer, batch=job.batch, towers=2, epochs=job.epochs, dir=job.dir,
    scheduler=scheduler, schedule_by="step", val=val, metrics=metrics, best="accuracy",
)  # fmt: skip
