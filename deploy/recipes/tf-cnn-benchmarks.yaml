# ResNet-50 v1 on ImageNet as tf_cnn_benchmarks trains it
# Published: no accuracy. Not reproduced here.
# Source: tensorflow/benchmarks, scripts/tf_cnn_benchmarks
model: resnet50_v1
background-class: true
padding: same-after-stem
epochs: 90
batch: 256
optimizer: nesterov
weight-decay: 4e-5
decay-on: no-bn
lr-per-256: 0.128
schedule: step
lr-drops: [30, 60, 80, 90]
warmup-epochs: 5
crop-sampling: tensorflow
crop-area: [0.05, 1]
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
