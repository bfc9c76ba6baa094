"""Write recall.onnx, a state-space model that recalls the last digit among any number of blanks.

The weights are set by formula. A digit makes the step large, so the state forgets and takes that
digit in. A blank makes it all but zero, so the state stays.
"""

import numpy as np

import opdock
from opdock import Functional

DIGITS, STATES = 10, 16
BLANK = DIGITS
EMBEDDING = np.eye(DIGITS + 1, DIGITS, dtype=np.float32)
TO_STEP = np.full((DIGITS, DIGITS), 30, np.float32)
STEP_BIAS = np.full(DIGITS, -20, np.float32)
A = np.tile(-np.arange(1, STATES + 1, dtype=np.float32), (DIGITS, 1))
TO_B = np.full((DIGITS, STATES), 1 / STATES, np.float32)
TO_C, C_BIAS = np.zeros((DIGITS, STATES), np.float32), np.ones(STATES, np.float32)


def recall(tokens):
    u = Functional.Gather(EMBEDDING, tokens)
    step = Functional.Softplus(Functional.Add(Functional.MatMul(u, TO_STEP), STEP_BIAS))
    b, c = Functional.MatMul(u, TO_B), Functional.Add(Functional.MatMul(u, TO_C), C_BIAS)
    return Functional.Softmax(Functional["ssm.SelectiveScan"](u, step, A, b, c))


def main():
    opdock.trace(recall, tokens=("int64", ["batch", "time"])).save("recall.onnx")
    tokens = np.array([[3, BLANK, BLANK, 7, 1, BLANK, BLANK, BLANK, 9, BLANK]])
    np.save("tokens.npy", tokens)
    (probabilities,) = opdock.Session("recall.onnx").run(None, {"tokens": tokens})
    print("read:    ", *("." if token == BLANK else token for token in tokens[0]))
    print("recalled:", *probabilities[0].argmax(axis=1))


if __name__ == "__main__":
    main()
