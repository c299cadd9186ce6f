"""Teachers, the corpus, distillation, ONNX export and quantization. Needs the `export` extra."""
