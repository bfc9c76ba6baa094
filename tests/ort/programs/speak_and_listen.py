"""Have piper speak a sentence, and faster-whisper's voice detector find it between silences.

The second argument is the voice's model.
"""

import sys

import numpy as np
from faster_whisper import vad
from piper import PiperVoice, SynthesisConfig
from results import save

SENTENCE = "The quick brown fox jumps over the lazy dog."
RATE, WINDOW = 16000, 512

voice = PiperVoice.load(sys.argv[2])
# The two runtimes draw different random numbers, so only speech without noise can be compared.
(steady,) = voice.synthesize(SENTENCE, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
(natural,) = voice.synthesize(SENTENCE)


def between_silences(chunk):
    samples = chunk.audio_float_array
    times = np.arange(0, len(samples), chunk.sample_rate / RATE)
    audio = np.pad(np.interp(times, np.arange(len(samples)), samples), 2 * RATE)
    return audio[: len(audio) // WINDOW * WINDOW].astype(np.float32)


def speech_in(audio):
    found = vad.get_speech_timestamps(audio, vad.VadOptions(speech_pad_ms=0))
    return np.array([[span["start"], span["end"]] for span in found]) / RATE


detector = vad.get_vad_model()
save(
    recording=between_silences(steady),
    audio=steady.audio_float_array,
    seconds=[len(c.audio_float_array) / c.sample_rate for c in (steady, natural)],
    probabilities=detector(between_silences(steady)),
    speech=speech_in(between_silences(steady)),
    natural_speech=speech_in(between_silences(natural)),
)
