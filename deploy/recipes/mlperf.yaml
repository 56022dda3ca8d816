# MLPerf's ResNet-50 benchmark with LARS, until 75.9% top-1
# Published: 75.9% top-1 within 42 epochs. Not reproduced here.
# Source: mlcommons/training, retired_benchmarks/resnet-tf2
model: resnet50
padding: same-after-stem
conv-init: fan-in
head-init-std: 0.01
epochs: 42
batch: 4096
tower-images: 128 # The rules leave this open.
optimizer: lars
precision: fp16
weight-decay: 2e-4
decay-on: kernels
lr: 10
schedule: poly
end-lr: 1e-4
warmup-epochs: 5
label-smoothing: 0.1
exif-orientation: false # As in the reference, whose preprocessing the rules prescribe.
crop-sampling: tensorflow
crop-area: [0.05, 1]
mean: [0.48502, 0.457961, 0.407608]
std: [0.00392157, 0.00392157, 0.00392157] # Pixels stay on their scale of 0 to 255.
eval-epochs: 4
eval-offset: 2
target-accuracy: 0.759
