"""The random numbers that docs/formats.md defines, in NumPy."""

import math

import numpy as np

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
INITIAL_STEP = -1


def threefry(key, counter):
    """Threefry-2x32-20 on arrays of 64 bits, whose low halves are the first words."""
    key, counter = (np.atleast_1d(np.asarray(each, np.uint64)) for each in (key, counter))
    k0, k1, x0, x1 = (each.astype(np.uint32) for each in (key, key >> 32, counter, counter >> 32))
    schedule = [k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA)] * 3
    x0, x1 = x0 + k0, x1 + k1
    for group in range(5):
        for bits in ROTATIONS[group % 2]:
            x0 = x0 + x1
            x1 = x0 ^ (x1 << bits | x1 >> (32 - bits))
        x0, x1 = x0 + schedule[group + 1], x1 + schedule[group + 2] + np.uint32(group + 1)
    return x0.astype(np.uint64) | x1.astype(np.uint64) << 32


def random_bits(shape, stream, step=0, seed=0):
    key = seed % 2**64
    for number in (len(stream.encode()), *stream.encode()):
        key = int(threefry(key, number)[0])
    return threefry((key + step) % 2**64, np.arange(math.prod(shape))).reshape(shape)


def uniform(shape, stream, step=0, seed=0, digits=53):
    return (random_bits(shape, stream, step, seed) >> (64 - digits)) / 2.0**digits


def normal(shape, stream, step=0, seed=0):
    bits = random_bits(shape, stream, step, seed)
    radius = np.sqrt(-2 * np.log(((bits >> 33) + 0.5) / 2.0**31))
    return radius * np.cos(2 * np.pi * ((bits & 0xFFFFFFFF) >> 1) / 2.0**31)


def dropout_factors(shape, rate, stream, step=0, seed=0):
    kept = uniform(shape, stream, step, seed, digits=24) >= np.float32(rate)
    return np.asarray(kept / (1 - rate))
