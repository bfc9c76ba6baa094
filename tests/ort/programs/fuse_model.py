"""Have the real package's optimiser fuse MiniLM, whose path is the second argument."""

import sys

import numpy as np
import onnxruntime
from onnxruntime.transformers.optimizer import optimize_model
from results import save

fused = optimize_model(sys.argv[2], "bert", num_heads=12, hidden_size=384, opt_level=1)
session = onnxruntime.InferenceSession(fused.model.SerializeToString())
tokens = np.int64([[101, 1037, 4937, 7719, 102]])
feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
counts = fused.get_fused_operator_statistics()
save(states=session.run(None, feeds)[0], attentions=counts["Attention"])
