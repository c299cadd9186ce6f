"""Linear layers in int8, for teachers on a CPU without bf16. Its products take half the time of fp32's."""

from collections.abc import Collection

import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

_LARGEST_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which weights of all eight bits would overflow
_NARROWEST = 256


class Int8Linear(nn.Module):
    """Each output has its own scale, and so has each row of the input: a quiet frame is as exact as a loud one."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._bias = torch.zeros(len(weight)) if bias is None else bias.detach()
        scales = weight.detach().abs().amax(dim=1).clamp(min=1e-12) / _LARGEST_WEIGHT
        constants = {"weights": (weight.detach().T / scales).round().to(torch.int8), "scales": scales}
        graph = helper.make_graph(
            [helper.make_node("DynamicQuantizeMatMul", ["rows", *constants], ["product"], domain="com.microsoft")],
            "linear",
            [helper.make_tensor_value_info("rows", TensorProto.FLOAT, None)],
            [helper.make_tensor_value_info("product", TensorProto.FLOAT, None)],
            [numpy_helper.from_array(values.numpy(), name) for name, values in constants.items()],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_cpu_mem_arena = torch.get_num_threads(), False
        # Each layer has its own threads, which would otherwise keep spinning while the next layer works.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def forward(self, rows: Tensor) -> Tensor:
        peaks = rows.abs().amax(dim=-1, keepdim=True) + 1e-9
        product = torch.from_numpy(self._session.run(None, {"rows": (rows / peaks).numpy()})[0])
        return torch.addcmul(self._bias, product, peaks, out=product)


def set_precision(module: nn.Module, dtype: torch.dtype, spared: Collection[nn.Module] = ()) -> None:
    """With int8, the large linear layers that are not `spared` are replaced, and the rest stays fp32."""
    if dtype != torch.int8:
        module.to(dtype)
        return
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and min(child.weight.shape) >= _NARROWEST and child not in spared:
                setattr(parent, name, Int8Linear(child.weight, child.bias))
