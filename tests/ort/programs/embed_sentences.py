"""Have sentence-transformers embed sentences through ONNX. It exports the model if it must."""

from results import save
from sentence_transformers import SentenceTransformer

SENTENCES = ["A cat sits on the mat.", "There is a kitten on the rug.", "Interest rates rose today"]

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx")
save(together=model.encode(SENTENCES), alone=[model.encode(each) for each in SENTENCES])
