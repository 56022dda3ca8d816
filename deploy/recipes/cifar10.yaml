# ResNet-20 on CIFAR-10, after He and others
# Published: 91.25% (92.49, 93.03 and 93.57 with --model resnet32_he, resnet56_he and resnet110_he).
# Reproduced with resnet20_he: 91.75%; see docs/recipes.md.
# Source: arXiv:1512.03385, section 4.2
model: resnet20_he
conv-init: fan-in
steps: 64000
batch: 128
tower-images: 64
decay-on: all
lr: 0.1
schedule: step
lr-unit: steps
lr-drops: [32000, 48000]
augment: pad-crop
pad: 4
mean: [0.4914, 0.4822, 0.4465] # By channel, where the paper subtracts a mean image.
std: [0.247, 0.243, 0.262]
