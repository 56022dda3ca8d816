"""One step of SGD at a rate of 1 in strict fp32, on a whole folder. Writes the model, and prints JSON."""

import argparse
import json
import struct
from pathlib import Path

import torch
import torchvision
from torchvision import transforms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False

    content = bytearray(options.weights.read_bytes())
    start = 8 + struct.unpack_from("<Q", content)[0]
    # Views of the file's bytes, so that copying into them makes the new file.
    tensors = {
        name: torch.frombuffer(
            memoryview(content)[start:][slice(*entry["data_offsets"])], dtype=torch.float32
        ).view(entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if entry.get("dtype") == "F32"
    }
    model = torchvision.models.get_model(options.model)
    model.load_state_dict(model.state_dict() | tensors)
    model.to(options.device)

    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    data = torchvision.datasets.ImageFolder(
        options.data, transforms.Compose([transforms.ToTensor(), normalize])
    )
    images, labels = torch.utils.data.default_collate(list(data))
    loss = torch.nn.functional.cross_entropy(model(images.to(options.device)), labels.to(options.device))
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()

    for name, tensor in tensors.items():
        tensor.copy_(model.state_dict()[name])
    (options.out / "model.safetensors").write_bytes(content)
    print(json.dumps({"loss": loss.item()}))


main()
