"""Draw sizes and contents from a seed, and keep the table of cases."""

import math
import random

import numpy as np

LEAST, MOST = -(2**63), 2**63 - 1
SIZES = [0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0], np.float32)
CASES = {}


class Draw:
    """`kind` gives the same numbers for each sample, so its use must not depend on `run`."""

    def __init__(self, op, seed, sample):
        self.op = op
        self.kind = random.Random(f"{op} {seed}")
        self.run = random.Random(f"{op} {seed} {sample}")
        self._seed = seed
        self._made = 0
        self._special = self.run.random() < 0.25

    def flip(self, chance=0.5):
        return self.kind.random() < chance

    def source(self):
        """Return a generator for a number that may, or may not, differ among the samples."""
        steady = random.Random(self.kind.random())
        return steady if self.flip(0.35) else self.run

    def size(self, least=0, among=SIZES):
        return max(least, self.source().choice(among))

    def shape(self, min_rank=0, max_rank=4):
        rank = self.kind.randint(min_rank, max_rank)
        shape = [self.size(among=SIZES[: 16 if rank < 4 else 12]) for _ in range(rank)]
        if shape and self.run.random() < 0.15:
            # Long enough for several tasks, and so for a second thread.
            shape[self.run.randrange(rank)] *= 150_001 // max(1, math.prod(shape))
        return shape

    def narrowed(self, shape):
        """Return a shape that broadcasts to `shape`."""
        kept = shape[self.kind.choice([0, self.kind.randint(0, len(shape))]) :]
        return [1 if self.source().random() < 0.3 else size for size in kept]

    def axis(self, rank):
        return self.kind.randrange(-rank, rank)

    def axes(self, rank, least=0):
        chosen = self.kind.sample(range(rank), self.kind.randint(least, rank))
        return [axis - rank * self.flip() for axis in chosen]

    def _generator(self, shape):
        # The content depends on the shape alone, so an input of one shape can be a constant.
        self._made += 1
        return np.random.default_rng([self._seed, self._made, *shape])

    def weights(self, shape, scale=1.0):
        return np.asarray(self._generator(shape).standard_normal(shape) * scale, np.float32)

    def floats(self, shape, scale=2.0):
        x = self.weights(shape, scale)
        for value in SPECIAL if self._special and x.size else ():
            if self.run.random() < 0.6:
                x.flat[self.run.randrange(x.size)] = value
        return x

    def halves(self, shape):
        """Return floats with many ties."""
        return np.asarray(np.round(self.floats(shape)) / 2, np.float32)

    def bools(self, shape):
        return np.asarray(self.weights(shape) > 0)

    def movable(self, shape):
        return self.bools(shape) if self.flip(0.2) else self.floats(shape)

    def integers(self, shape, low, high, dtype):
        return np.asarray(self._generator(shape).integers(low, high, shape, dtype))


def samples(op, seed, count):
    """Return the inputs of each sample, and the attributes that they share."""
    calls = [CASES[op](Draw(op, seed, sample)) for sample in range(count)]
    assert all(attributes == calls[0][1] for _, attributes in calls)
    return [inputs for inputs, _ in calls], calls[0][1]


def case(ops):
    return lambda function: CASES.update(dict.fromkeys(ops.split(), function)) or function


def i64(values):
    return np.array(values, np.int64)
