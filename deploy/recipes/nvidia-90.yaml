# ResNet-50 v1.5 on ImageNet as NVIDIA trains it for 90 epochs
# Published: 76.99% top-1. Not reproduced here.
# Source: NVIDIA/DeepLearningExamples, TensorFlow/Classification/ConvNets
model: resnet50
background-class: true
padding: same
conv-init: fan-in
head-init-std: 0.03125
epochs: 90
batch: 2048
tower-images: 256
momentum: 0.875
precision: fp16
weight-decay: 3.0517578125e-5
decay-on: no-bn
lr-per-256: 0.256
schedule: cosine
warmup-epochs: 8
warmup-overlaps: true
label-smoothing: 0.1
crop-sampling: tensorflow
crop-area: [0.05, 1]
mean: [0.48502, 0.456, 0.406]
