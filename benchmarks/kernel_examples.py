"""Kernels in plain Python, as an author would write them. Each fills its last argument."""

import math

import numpy as np

from opdock import parallel

#: By kernel, a function that makes its arguments. The benchmark asks for a size of 64.
KERNELS = {}


def uniform(*shape, low=-1.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def integers(high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def example(make):
    def add(kernel):
        KERNELS[kernel] = make
        return kernel

    return add


@example(lambda n: (uniform(2, 8 * n, 8 * n), uniform(2, 8 * n, 8 * n), zeros(2, 8 * n, 8 * n)))
def gated_recurrence(x, gate, y):
    for batch, channel in parallel(x.shape[0], x.shape[2]):
        state = np.float32(0)
        for t in range(x.shape[1]):
            keep = np.float32(1) / (np.float32(1) + math.exp(-gate[batch, t, channel]))
            state = keep * state + (np.float32(1) - keep) * x[batch, t, channel]
            y[batch, t, channel] = state


@example(lambda n: (uniform(4 * n, 32 * n), np.float32(0.9), zeros(4 * n, 32 * n)))
def moving_average(x, decay, y):
    for (row,) in parallel(x.shape[0]):
        mean = np.float32(0)
        for t in range(x.shape[1]):
            mean = decay * mean + (np.float32(1) - decay) * x[row, t]
            y[row, t] = mean


@example(lambda n: (uniform(8 * n, 12 * n), zeros(8 * n, 12 * n)))
def softmax(x, y):
    for (row,) in parallel(x.shape[0]):
        largest, total = x[row, 0], np.float32(0)
        for j in range(x.shape[1]):
            largest = max(largest, x[row, j])
        for j in range(x.shape[1]):
            y[row, j] = math.exp(x[row, j] - largest)
            total += y[row, j]
        for j in range(x.shape[1]):
            y[row, j] /= total


@example(lambda n: (uniform(8 * n, 8 * n), uniform(3, 3), zeros(8 * n, 8 * n)))
def stencil(image, weights, y):
    for i, j in parallel(image.shape[0], image.shape[1]):
        total = np.float32(0)
        for di in range(-1, 2):
            for dj in range(-1, 2):
                if 0 <= i + di < image.shape[0] and 0 <= j + dj < image.shape[1]:
                    total += weights[di + 1, dj + 1] * image[i + di, j + dj]
        y[i, j] = total


@example(
    lambda n: (
        uniform(4, 2 * n, 2 * n),
        uniform(4 * n, 4 * n, 2, low=0, high=2 * n - 1),
        zeros(4, 4 * n, 4 * n),
    )
)
def bilinear_warp(image, flow, y):
    for i, j in parallel(flow.shape[0], flow.shape[1]):
        top, left = int(flow[i, j, 0]), int(flow[i, j, 1])
        down, right = flow[i, j, 0] - np.float32(top), flow[i, j, 1] - np.float32(left)
        for c in range(image.shape[0]):
            a, b = image[c, top, left], image[c, top + 1, left]
            upper = a + right * (image[c, top, left + 1] - a)
            lower = b + right * (image[c, top + 1, left + 1] - b)
            y[c, i, j] = upper + down * (lower - upper)


@example(lambda n: (uniform(16 * n, 32), uniform(n, 32), zeros(16 * n, dtype=np.int64)))
def nearest_centre(points, centres, y):
    for (i,) in parallel(points.shape[0]):
        best, least = 0, np.float32(np.inf)
        for k in range(centres.shape[0]):
            distance = np.float32(0)
            for d in range(points.shape[1]):
                gap = points[i, d] - centres[k, d]
                distance += gap * gap
            if distance < least:
                best, least = k, distance
        y[i] = best


@example(lambda n: (uniform(16 * n, 64), integers(16 * n, 32 * n, 12), zeros(32 * n, 64)))
def embedding_bag(table, ids, y):
    for (bag,) in parallel(ids.shape[0]):
        for k in range(ids.shape[1]):
            for c in range(table.shape[1]):
                y[bag, c] += table[ids[bag, k], c]


@example(lambda n: (integers(256, 256 * n * n, dtype=np.uint8), zeros(256, dtype=np.int64)))
def histogram(x, y):
    for (i,) in parallel(x.shape[0]):
        y[x[i]] += 1


@example(
    lambda n: (
        integers(256, 4 * n, 32 * n, dtype=np.uint8),
        integers(1 << 32, 256, dtype=np.uint32),
        zeros(4 * n, dtype=np.uint32),
    )
)
def crc32(data, table, y):
    for (row,) in parallel(data.shape[0]):
        crc = np.uint32(0xFFFFFFFF)
        for i in range(data.shape[1]):
            crc = table[(crc ^ data[row, i]) & 0xFF] ^ (crc >> 8)
        y[row] = crc


@example(lambda n: (uniform(4 * n, 32 * n), zeros(4 * n, 8)))
def top_8(x, y):
    for (row,) in parallel(x.shape[0]):
        best = np.full(8, -np.inf, np.float32)
        for i in range(x.shape[1]):
            value, at = x[row, i], 7
            if value > best[7]:
                while at > 0 and best[at - 1] < value:
                    best[at] = best[at - 1]
                    at -= 1
                best[at] = value
        for k in range(8):
            y[row, k] = best[k]


@example(lambda n: (np.sort(uniform(64 * n)), uniform(512 * n), zeros(512 * n, dtype=np.int64)))
def binary_search(edges, x, y):
    for (i,) in parallel(x.shape[0]):
        low, high = 0, edges.shape[0]
        while low < high:
            middle = (low + high) // 2
            if edges[middle] < x[i]:
                low = middle + 1
            else:
                high = middle
        y[i] = low


@example(lambda n: (uniform(2 * n, n), uniform(2 * n, 64), zeros(2 * n)))
def time_warping(a, b, y):
    for (pair,) in parallel(a.shape[0]):
        cost = np.full(65, np.inf, np.float32)
        cost[0] = 0
        for i in range(a.shape[1]):
            diagonal = cost[0]
            cost[0] = np.inf
            for j in range(b.shape[1]):
                step = min(diagonal, cost[j], cost[j + 1])
                diagonal = cost[j + 1]
                cost[j + 1] = step + abs(a[pair, i] - b[pair, j])
        y[pair] = cost[b.shape[1]]


@example(lambda n: (100, zeros(2 * n, 3 * n, dtype=np.int32)))
def mandelbrot(limit, y):
    for i, j in parallel(y.shape[0], y.shape[1]):
        c_real, c_imag = 3 * j / y.shape[1] - 2, 2 * i / y.shape[0] - 1
        real, imag, count = 0.0, 0.0, 0
        while count < limit and real * real + imag * imag <= 4:
            real, imag = real * real - imag * imag + c_real, 2 * real * imag + c_imag
            count += 1
        y[i, j] = count


@example(
    lambda n: (
        np.cumsum(integers(24, 256 * n + 1)),
        integers(64 * n, 6400 * n),
        uniform(6400 * n),
        uniform(64 * n),
        zeros(256 * n),
    )
)
def sparse_product(starts, columns, values, x, y):
    for (row,) in parallel(y.shape[0]):
        total = np.float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
