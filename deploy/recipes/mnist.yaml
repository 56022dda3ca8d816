# A small convolutional network with dropout on MNIST, trained by Adam
# Published: no accuracy. Not reproduced here.
# Source: tensorpack/tensorpack, examples/keras/mnist-keras-v2.py
model: mnist_convnet
epochs: 10 # Our choice.
batch: 128
optimizer: adam
lr: 1e-3
schedule: constant
weight-decay: 2e-5 # The gradient of 1e-5 times the sum of squares.
decay-on: fc*.weight
augment: none
