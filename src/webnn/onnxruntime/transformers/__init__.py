"""What Optimum needs of `onnxruntime.transformers` to run models. An installed ONNX Runtime's own comes first."""
