"""Unmodified programs from PyPI give the same results on opdock as on ONNX Runtime.

`make test-libraries` installs them, and runs these tests with the Python that has them.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.libraries

PROGRAMS = Path(__file__).with_name("programs")
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
#: Seconds of it are on each side of the sentence.
SILENCE = 2


@pytest.fixture(scope="module")
def on_both(tmp_path_factory):
    """Run a program on opdock and then on ONNX Runtime, and return what each run saved."""

    def run(runtime, program, arguments):
        path = tmp_path_factory.mktemp(runtime) / "result.npz"
        launcher = [sys.executable, "-m", "opdock.ort"] if runtime == "opdock" else []
        command = [*launcher, sys.executable, PROGRAMS / program, path, *arguments]
        quiet = os.environ | {"TOKENIZERS_PARALLELISM": "false"}
        done = subprocess.run(command, capture_output=True, text=True, cwd=path.parent, env=quiet)
        assert done.returncode == 0, done.stdout + done.stderr
        found = dict(np.load(path))
        assert found["runtimes"].tolist() == [runtime]
        return found

    return lambda program, *arguments: [
        run(runtime, program, arguments) for runtime in ("opdock", "onnxruntime")
    ]


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def assert_near(ours, theirs, key, distance):
    np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=distance, strict=True)


def test_magika_tells_the_same_types(on_both):
    ours, theirs = on_both("identify_files.py")
    assert ours["labels"].tolist() == theirs["labels"].tolist() == ["python", "json", "png"]
    assert_near(ours, theirs, "scores", 1e-4)


def test_rapidocr_reads_the_same_page(on_both):
    lines = ["The quick brown fox", "Invoice 20481"]
    ours, theirs = on_both("read_page.py", *lines)
    assert ours["texts"].tolist() == theirs["texts"].tolist() == lines
    assert_near(ours, theirs, "boxes", 0)
    assert_near(ours, theirs, "scores", 1e-3)


def test_ddddocr_reads_the_same_codes(on_both):
    codes = ["3n7d", "48215", "hxe6"]
    ours, theirs = on_both("read_codes.py", *codes)
    assert ours["texts"].tolist() == theirs["texts"].tolist() == codes


def test_sentence_transformers_gives_the_same_embeddings(on_both):
    ours, theirs = on_both("embed_sentences.py")
    assert_near(ours, theirs, "together", 1e-5)
    assert_near(ours, theirs, "alone", 1e-5)
    cat, kitten, rates = ours["together"]
    assert cat @ kitten > 0.5 > cat @ rates


def test_optimum_exports_t5_and_generates_the_same_text(on_both, tmp_path):
    ours, theirs = on_both("translate.py", tmp_path / "t5-small")
    assert ours["greedy"][0] == "Das Haus ist wunderbar."
    for way in ("greedy", "beams", "bound"):
        assert ours[way].tolist() == theirs[way].tolist()


def test_the_real_packages_optimiser_fuses_a_model_as_well(on_both):
    ours, theirs = on_both("fuse_model.py", download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert ours["attentions"] == theirs["attentions"] == 6
    assert_near(ours, theirs, "states", 1e-4)


@pytest.fixture(scope="module")
def spoken(on_both):
    voice, _ = (download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    return on_both("speak_and_listen.py", voice)


def test_piper_speaks_the_same_sentence(spoken):
    ours, theirs = spoken
    assert ours["seconds"][0] > 2
    # The samples span -1 to 1, so this is 60 dB below the peak.
    assert_near(ours, theirs, "audio", 1e-3)


def test_faster_whispers_voice_detector_finds_the_same_speech(spoken):
    ours, theirs = spoken
    assert_near(ours, theirs, "probabilities", 1e-3)
    assert ours["speech"].tolist() == theirs["speech"].tolist()
    np.testing.assert_allclose(ours["speech"], [[SILENCE, SILENCE + ours["seconds"][0]]], atol=0.3)


def test_a_sentence_with_the_voices_own_noise_is_speech_too(spoken):
    ours, _ = spoken
    starts, ends = ours["natural_speech"].T
    assert (ends - starts).sum() > ours["seconds"][1] / 2


def test_onnx_asrs_voice_detector_finds_the_same_speech(on_both, spoken, tmp_path):
    _, source = spoken
    np.save(recording := tmp_path / "recording.npy", source["recording"])
    ours, theirs = on_both("find_speech.py", recording)
    assert_near(ours, theirs, "probabilities", 1e-4)
    assert ours["speech"].tolist() == theirs["speech"].tolist()
    span = np.array([SILENCE, SILENCE + source["seconds"][0]])
    np.testing.assert_allclose(ours["speech"], [[span], [span + 1]], atol=0.3)
