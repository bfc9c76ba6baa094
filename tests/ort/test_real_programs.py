"""Unmodified programs from PyPI give the same results on opdock as on ONNX Runtime."""

import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.downloads

PROGRAMS = ["piper-tts==1.8.0", "faster-whisper==1.2.1"]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
#: Seconds of it are on each side of the sentence.
SILENCE = 2


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A venv that also sees our packages, since faster-whisper needs an older `tokenizers`."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])"))
    ours = site.getsitepackages()[0]
    (packages / "development.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
    run(python, "-m", "pip", "install", "--no-compile", *PROGRAMS)
    return python


@pytest.fixture(scope="module")
def results(python, tmp_path_factory):
    from huggingface_hub import hf_hub_download

    voice, _ = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    found = []
    for runtime in ("opdock", "onnxruntime"):
        path = tmp_path_factory.mktemp(runtime) / "result.npz"
        run(python, Path(__file__).with_name("speak_and_listen.py"), runtime, voice, path)
        found.append(dict(np.load(path)))
        assert found[-1]["sessions"].tolist() == [runtime, runtime]
    return found


def test_piper_speaks_the_same_sentence(results):
    ours, theirs = results
    assert ours["seconds"][0] > 2
    # The samples span -1 to 1, so this is 60 dB below the peak.
    np.testing.assert_allclose(ours["audio"], theirs["audio"], rtol=0, atol=1e-3, strict=True)


def test_the_voice_detector_finds_the_same_speech(results):
    ours, theirs = results
    np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], rtol=0, atol=1e-3)
    assert ours["speech"].tolist() == theirs["speech"].tolist()
    np.testing.assert_allclose(ours["speech"], [[SILENCE, SILENCE + ours["seconds"][0]]], atol=0.3)


def test_a_sentence_with_the_voices_own_noise_is_speech_too(results):
    ours, _ = results
    starts, ends = ours["natural_speech"].T
    assert (ends - starts).sum() > ours["seconds"][1] / 2
