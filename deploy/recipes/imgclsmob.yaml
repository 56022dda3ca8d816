# imgclsmob's ImageNet training, with a rate that falls in a straight line
# Published: no accuracy for this schedule. Not reproduced here.
# Source: osmr/imgclsmob, train_tf.py
model: resnet50
epochs: 120 # Length and batch are our choice.
batch: 512
optimizer: nesterov
decay-on: kernels
lr: 0.5
schedule: linear
cooldown-epochs: 1
crop-sampling: tensorpack
