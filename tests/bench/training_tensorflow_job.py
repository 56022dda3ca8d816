"""TensorFlow's side of training.py: MODEL BATCH STEPS. Prints the steps' times as one line of JSON.

The networks are torchvision's, written out in Keras, whose own ResNet-50 has its strides elsewhere.
"""

import json
import sys
import time

import keras
import tensorflow as tf

CLASSES = 300
BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


def conv_and_norm(x, channels, size, stride=1):
    x = keras.layers.Conv2D(channels, size, stride, padding="same", use_bias=False)(x)
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


def block(x, width, stride, bottleneck):
    convs = [(width, 3, stride), (width, 3)]
    if bottleneck:
        convs = [(width, 1), (width, 3, stride), (4 * width, 1)]
    channels = convs[-1][0]
    shortcut = x if stride == 1 and x.shape[-1] == channels else conv_and_norm(x, channels, 1, stride)
    for conv in convs[:-1]:
        x = keras.layers.ReLU()(conv_and_norm(x, *conv))
    return keras.layers.ReLU()(conv_and_norm(x, *convs[-1]) + shortcut)


def resnet(name):
    images = keras.Input((224, 224, 3))
    x = keras.layers.MaxPool2D(3, 2, padding="same")(keras.layers.ReLU()(conv_and_norm(images, 64, 7, 2)))
    for stage, count in enumerate(BLOCKS[name]):
        for index in range(count):
            x = block(x, 64 << stage, 2 if stage > 0 and index == 0 else 1, name == "resnet50")
    return keras.Model(images, keras.layers.Dense(CLASSES)(keras.layers.GlobalAveragePooling2D()(x)))


def main(name, batch, steps):
    model = resnet(name)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), keras.losses.SparseCategoricalCrossentropy(True))
    images, labels = tf.random.normal((batch, 224, 224, 3)), tf.random.uniform((batch,), 0, CLASSES, "int32")
    times = []
    for _ in range(steps):
        model.train_on_batch(images, labels)
        times.append(time.time())
    return {"step_times": times}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
