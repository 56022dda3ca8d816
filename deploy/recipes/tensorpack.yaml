# tensorpack's ResNet-50 on ImageNet, with a step schedule over 105 epochs
# Published: 76.39% top-1. Not reproduced here.
# Source: tensorpack/tensorpack, examples/ResNet
model: resnet50
padding: same
zero-init-residual: true
head-init-std: 0.01
epochs: 105
batch: 256
optimizer: nesterov
decay-on: kernels
lr-per-256: 0.1
schedule: step
lr-drops: [30, 60, 90, 100]
warmup-epochs: 5 # From 0.1, so it matters only above a batch of 256.
warmup-lr: 0.1
lr-per-epoch: true
crop-sampling: tensorpack
interpolation: bicubic
color-jitter: [0.4, 0.4, 0.4, 0]
lighting: 0.1
