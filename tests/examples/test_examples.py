import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdock

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments, cwd):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments],
        cwd=cwd,
        env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_lists_calls_registers_and_classifies(tmp_path):
    printed = run("demo.py", cwd=tmp_path)
    assert re.search(r"plugin opdock-cpu \S+: loaded", printed)
    assert "= [0. 0. 3.]" in printed
    assert f"{3 / (1 + np.exp(-3)):.3f}" in printed
    assert "This is a 3" in printed


def test_the_digits_model_names_no_machine():
    data = (EXAMPLES / "digits/digits.onnx").read_bytes()
    assert not re.search(rb"site-packages|stack_trace|\.py\b|/\w{3,}/\w{3,}", data)


@pytest.mark.parametrize("engine", ["ACME", None])
def test_the_plugins_kernel_and_body_compute_swish(engine):
    plugin = runpy.run_path(str(EXAMPLES / "plugin/acme_swish.py"))
    registry = opdock.Registry(plugins=True)
    plugin["opdock_register_ops"](registry)
    if engine:
        plugin["opdock_register_kernels"](registry, opdock.CPU)
    x = np.linspace(-3, 3, 7, dtype=np.float32)
    y = registry.functional["acme.Swish"](x, beta=2.0, engine=engine)
    np.testing.assert_allclose(y, x * (1 + np.tanh(x)) / 2, atol=1e-6)


@pytest.mark.downloads
def test_sentence_search_finds_the_sentence_that_shares_no_word_with_the_query(tmp_path):
    best, *_ = run("sentence_search.py", "How do I bake bread?", cwd=tmp_path).splitlines()
    assert "Knead the dough" in best


@pytest.mark.downloads
def test_sentence_search_reads_a_file_of_several_batches(tmp_path):
    lines = [f"Invoice number {number} is overdue." for number in range(40)]
    (tmp_path / "notes.txt").write_text("\n".join([*lines, "", "The puppy barked all night."]))
    found = run("sentence_search.py", "a noisy dog", "--file", "notes.txt", cwd=tmp_path)
    assert "puppy" in found.splitlines()[0]
