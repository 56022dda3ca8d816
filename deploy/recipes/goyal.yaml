# ResNet-50 on ImageNet at a batch of 8192, after Goyal and others
# Published: 76.10% top-1. Not reproduced here.
# Source: tensorpack/benchmarks, ResNet-Horovod, which follows arXiv:1706.02677
model: resnet50
padding: same
zero-init-residual: true
head-init-std: 0.01
epochs: 90
batch: 8192
tower-images: 32
optimizer: nesterov
decay-on: kernels
lr-per-256: 0.1
schedule: step
lr-drops: [30, 60, 80]
warmup-epochs: 5
warmup-lr: 0.1
crop-sampling: tensorpack
color-jitter: [0.4, 0.4, 0.4, 0]
lighting: 0.1
