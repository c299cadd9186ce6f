"""Teachers, the corpus, distillation, ONNX export and quantization. Needs the `export` extra."""

import os

# Where TensorFlow is installed for musicnn's sake, transformers would import it too: five seconds, and noise.
os.environ.setdefault("USE_TF", "0")
