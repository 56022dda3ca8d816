# The pre-activation ResNet-50 of TensorFlow's first TPU models, on ImageNet
# Published: no accuracy. Not reproduced here.
# Source: tensorflow/tpu at 020511f, cloud_tpu/models/resnet
model: resnetv2_50
epochs: 90 # Our choice.
batch: 64
bn-momentum: 0.003
decay-on: all
lr: 0.02
schedule: step
lr-drop-every: 30
lr-drop-factor: 0.98
end-lr: 1e-4
augment: scale-jitter
mean: [0.48502, 0.457961, 0.407608]
std: [0.00392157, 0.00392157, 0.00392157] # Pixels stay on their scale of 0 to 255.
