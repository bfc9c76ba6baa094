"""What ONNX Runtime says of its build."""

from opdock.ort._environment import VERSION

package_name = "onnxruntime"
__version__ = VERSION
#: Empty, since opdock is built against no release of CUDA.
cuda_version = ""
