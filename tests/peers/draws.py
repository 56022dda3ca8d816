"""Belfry's random draws in Python, so that a twin can be given the same ones."""

import math

import torch

SEED = 5
MIXUP, DROPOUT, CUTMIX = 7, 8, 10  # The purposes in common/random.h.


class Stream:
    """The counter-based generator of common/random.h, for a job with --seed SEED."""

    def __init__(self, *coordinates):
        self.key, self.drawn = SEED, 0
        for coordinate in (0, *coordinates):
            self.key = self.at(self.key, coordinate)

    @staticmethod
    def at(key, index):
        z = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def uniform(self):
        self.drawn += 1
        return (self.at(self.key, self.drawn - 1) >> 11) / 2**53

    def below(self, bound):
        self.drawn += 1
        return self.at(self.key, self.drawn - 1) % bound

    def normal(self):
        while True:
            x, y = 2 * self.uniform() - 1, 2 * self.uniform() - 1
            if 0 < (radius := x * x + y * y) < 1:
                return x * math.sqrt(-2 * math.log(radius) / radius)

    def gamma(self, shape):
        d = shape + 2 / 3
        while True:
            x = self.normal()
            v = (1 + x / math.sqrt(9 * d)) ** 3
            if v > 0 and math.log(1 - self.uniform()) < x * x / 2 + d - d * v + d * math.log(v):
                return d * v * (1 - self.uniform()) ** (1 / shape)

    def beta(self, alpha):
        own, other = self.gamma(alpha), self.gamma(alpha)
        return own / (own + other)


def mix_up(inputs, alpha, step, tower):
    """Blends each of a tower's images with its partner. Returns them, and a column of their own shares."""
    count = len(inputs)
    shares = inputs.new_tensor([Stream(MIXUP, step, tower * count + i).beta(alpha) for i in range(count)])
    return torch.lerp(inputs.flip(0), inputs, shares.view(-1, 1, 1, 1)), shares.view(-1, 1)
