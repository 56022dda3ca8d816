"""Opens an exported model in ONNX Runtime, once ONNX's checker has passed it."""

import onnx
import onnxruntime


def open_onnx(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
