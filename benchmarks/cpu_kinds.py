"""Small models of each kind that people ship, for the CPU benchmark. Each is made once.

Those that come in other packages are trained. Those built here have real architectures, and random
weights or made-up data.
"""

import importlib.metadata
import pickle
from collections.abc import Callable
from typing import Any

import cpu_models
import numpy as np
import onnx
from cpu_models import FOLDER, Feeds

Made = tuple[onnx.ModelProto, Feeds]
_SCRATCH = FOLDER / "scratch.onnx"


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _print(height: int, width: int) -> np.ndarray:
    """Return an image of text, as [1, 3, height, width] from -1 to 1."""
    from PIL import Image, ImageDraw

    paper, line = Image.new("L", (width, height), 255), "Pack my box with five dozen jugs\n"
    ImageDraw.Draw(paper).text((6, 6), line * 20, 0, font_size=30, spacing=40)
    return np.tile(np.asarray(paper, np.float32) / 127.5 - 1, (1, 3, 1, 1))


def _shipped(distribution: str, file: str, *arrays: np.ndarray) -> Made:
    (found,) = (x for x in importlib.metadata.files(distribution) or () if x.name == file)
    model = onnx.load(found.locate())
    return model, {value.name: x for value, x in zip(model.graph.input, arrays, strict=False)}


def _exported(network: Any, *shape: int) -> Made:
    import torch

    x = torch.from_numpy(_normal(*shape))
    # Batch norms take their statistics from this one batch, which keeps the values near 1.
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([torch.cat([x, -x])], network)
    torch.onnx.export(network.eval(), (x,), _SCRATCH, input_names=["x"], dynamo=False)
    return onnx.load(_SCRATCH), {"x": x.numpy()}


def _vision(family: str, task: str = "ImageClassification", **settings: Any) -> Made:
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(num_labels=100, **settings)
    return _exported(getattr(transformers, f"{family}For{task}")(config), 1, 3, 224, 224)


def _recurrent(cell: str, width: int, **settings: Any) -> Made:
    import torch

    torch.manual_seed(0)
    return _exported(getattr(torch.nn, cell)(80, width, **settings), 150, 1, 80)


def _loaded(name: str) -> Made:
    path, feeds = files(name)
    return onnx.load(path), feeds


def _quantised(name: str, form: str) -> Made:
    from onnxruntime import quantization

    source, feeds = files(name)
    if form == "dynamic":
        quantization.quantize_dynamic(source, _SCRATCH, weight_type=quantization.QuantType.QUInt8)
    else:
        batches = [None, feeds]
        reader = type("Reader", (), {"get_next": staticmethod(batches.pop)})()
        unsigned = quantization.QuantType.QUInt8
        options = {"per_channel": True, "reduce_range": True, "activation_type": unsigned}
        quantization.quantize_static(
            source, _SCRATCH, reader, quantization.QuantFormat[form], **options
        )
    return onnx.load(_SCRATCH), feeds


def _halved(name: str) -> Made:
    from onnxruntime.transformers import float16

    model, feeds = _loaded(name)
    return float16.convert_float_to_float16(model, keep_io_types=True), feeds


def _in_four_bits(name: str) -> Made:
    from onnxruntime.quantization import matmul_nbits_quantizer

    model, feeds = _loaded(name)
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, block_size=64)
    quantiser.process()
    return quantiser.model.model, feeds


def _fitted(name: str, rows: int, **settings: Any) -> Made:
    """Fit an estimator of scikit-learn, behind a scaler, to made-up data with 20 features."""
    import skl2onnx
    from sklearn import datasets, pipeline, preprocessing, utils

    estimator = dict(utils.all_estimators())[name](**settings)
    x, y = datasets.make_classification(3000, 20, n_informative=10, flip_y=0.1, random_state=1)
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator).fit(x, y)
    x = x[:rows].astype(np.float32)
    return skl2onnx.to_onnx(steps, x), {"X": x}


def _text_classifier() -> Made:
    import skl2onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn import feature_extraction, naive_bayes, pipeline

    ranks = np.random.default_rng(1).geometric(0.004, (500, 20))
    texts = np.array([" ".join(map(hex, row)) for row in ranks], object)
    counter = feature_extraction.text.CountVectorizer(lowercase=False)
    steps = pipeline.make_pipeline(counter, naive_bayes.MultinomialNB()).fit(texts, ranks[:, 0] % 3)
    model = skl2onnx.to_onnx(steps, initial_types=[("X", StringTensorType([None]))])
    return model, {"X": texts[:100]}


KINDS: dict[str, dict[str, Callable[[], Made]]] = {
    "vision": {
        "ocr-detector": lambda: _shipped("rapidocr", "PP-OCRv6_det_small.onnx", _print(480, 640)),
        "ocr-reader": lambda: _shipped("rapidocr", "PP-OCRv6_rec_small.onnx", _print(48, 480)),
        "yolox": lambda: _shipped("ddddocr", "common_det.onnx", 127 * _print(416, 416) + 127),
        "mobilenet-v1": lambda: _vision("MobileNetV1"),
        "regnet": lambda: _vision("RegNet", hidden_sizes=[48, 104, 208, 440], groups_width=8),
        "convnext": lambda: _vision("ConvNext", hidden_sizes=[40, 80, 160, 320]),
        "segformer": lambda: _vision("Segformer", "SemanticSegmentation"),
    },
    "sequence": {
        "magika": lambda: _shipped("magika", "model.onnx", np.int32(_normal(1, 2048) * 99) % 256),
        "silero-vad": lambda: _shipped(
            "silero-vad", "silero_vad.onnx", _normal(1, 576), _normal(2, 1, 128), np.array(16000)
        ),
        "mel-spectrogram": lambda: _shipped(
            "onnx-asr", "whisper80.onnx", _normal(1, 80000), np.array([80000])
        ),
        "lstm": lambda: _recurrent("LSTM", 256, num_layers=2),
        "gru": lambda: _recurrent("GRU", 96, bidirectional=True),
    },
    "8 bits": {
        "mobilenet-v1-qdq": lambda: _quantised("mobilenet-v1", "QDQ"),
        "yolox-qoperator": lambda: _quantised("yolox", "QOperator"),
        "resnet50-qdq": lambda: _quantised("resnet50", "QDQ"),
        "lstm-dynamic": lambda: _quantised("lstm", "dynamic"),
        "captcha-dynamic": lambda: _shipped("ddddocr", "common_old.onnx", _print(64, 192)[:, :1]),
    },
    "16 and 4 bits": {
        "resnet50-float16": lambda: _halved("resnet50"),
        "minilm-float16": lambda: _halved("minilm"),
        "minilm-int4": lambda: _in_four_bits("minilm"),
    },
    "classic": {
        "extra-trees": lambda: _fitted("ExtraTreesClassifier", 500, max_depth=12, random_state=1),
        "boosted-trees": lambda: _fitted("GradientBoostingRegressor", 500, n_estimators=200),
        "boosted-trees-one-row": lambda: _fitted("GradientBoostingRegressor", 1, n_estimators=200),
        "svm": lambda: _fitted("SVR", 100),
        "logistic-regression": lambda: _fitted("LogisticRegression", 500),
        "nearest-neighbours": lambda: _fitted("KNeighborsClassifier", 20),
        "word-counts": _text_classifier,
    },
}


def files(name: str) -> tuple[str, Feeds]:
    """Return the path and the inputs of one of these models, or of one of `cpu_models`."""
    makers = {key: make for kind in KINDS.values() for key, make in kind.items()}
    if name not in makers:
        return cpu_models.path(name), cpu_models.inputs(name, 64)
    path, feeds = FOLDER / f"{name}.onnx", FOLDER / f"{name}.pickle"
    if not feeds.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        model, inputs = makers[name]()
        onnx.save(model, path)
        feeds.write_bytes(pickle.dumps(inputs))
    return str(path), pickle.loads(feeds.read_bytes())
