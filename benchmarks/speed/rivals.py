"""Other ways to run a folded network, each giving the logits [B, T] at the last step."""

from collections.abc import Callable

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from demur.engine.folded import Array, Batch, FoldedNetwork

Run = Callable[[Batch], Array]


def onnx_runtime(network: FoldedNetwork, threads: int) -> Run:
    """One graph: an LSTM operator for each draw, and one matrix product for all their branches."""
    draws, _, hidden = network.hidden_weight.shape
    nodes, constants = [], {}

    def node(kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"constant{len(constants)}")
            if not isinstance(value, str):
                constants[names[-1]] = np.ascontiguousarray(value)
        output = f"value{len(nodes)}"
        outputs = ["", output] if kind == "LSTM" else [output]  # the last state alone
        nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return output

    def in_onnx_order(gates: Array) -> Array:
        i, f, g, o = np.split(gates, 4)
        return np.concatenate([i, o, f, g])[None]

    states = []
    for w, u, b in zip(*(map(in_onnx_order, part) for part in network[:3]), strict=True):
        states.append(node("LSTM", "sequence", w, u, np.hstack([b, 0 * b]), hidden_size=hidden))
    memory = node("Transpose", node("Concat", *states, axis=0), perm=[1, 0, 2])
    weight = network.branch_weight.reshape(-1, network.branch_weight.shape[2]).T
    branch = node("Relu", node("Gemm", "summary", weight, network.branch_bias.ravel()))
    branch = node("Reshape", branch, np.array([0, draws, -1]))
    terms = node("Mul", node("Concat", memory, branch, axis=2), network.head_weight)
    logits = node("Add", node("ReduceSum", terms, np.array([2]), keepdims=0), network.head_bias)

    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (["sequence", "summary"], [logits])
    )
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "folded", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(batch: Batch) -> Array:
        sequence = np.ascontiguousarray(batch.sequence.swapaxes(0, 1))
        return session.run(None, {"sequence": sequence, "summary": batch.summary})[0]

    return run


def torch_lstms(network: FoldedNetwork, device: str = "cpu") -> Run:
    """An `nn.LSTM` for each draw, which runs on oneDNN or cuDNN, and one product for the branches."""
    w, u, b, branch, branch_bias, head, head_bias = (torch.tensor(x, device=device) for x in network)
    lstms = [nn.LSTM(w.size(2), u.size(2), device=device) for _ in w]
    for lstm, *own in zip(lstms, w, u, b, 0 * b, strict=True):
        lstm.load_state_dict(dict(zip(lstm.state_dict(), own, strict=True)))

    @torch.inference_mode()
    def run(batch: Batch) -> Array:
        sequence, summary = (torch.as_tensor(part, device=device) for part in batch[:2])
        sequence = sequence.transpose(0, 1).contiguous()
        memory = torch.stack([lstm(sequence)[1][0][0] for lstm in lstms], dim=1)
        units = nn.functional.linear(summary, branch.flatten(0, 1), branch_bias.flatten()).relu()
        joined = torch.cat([memory, units.unflatten(1, branch_bias.shape)], dim=2)
        return ((joined * head).sum(dim=2) + head_bias).cpu().numpy()

    return run


def plain_loop(network: FoldedNetwork) -> Run:
    """A Python loop over draws and hours, as one would first write it."""
    parts = [torch.tensor(array) for array in network]

    @torch.inference_mode()
    def run(batch: Batch) -> Array:
        sequence, summary = map(torch.as_tensor, batch[:2])
        logits = []
        for w, u, b, branch, branch_bias, head, head_bias in zip(*parts, strict=True):
            h = c = torch.zeros(len(sequence), u.size(1))
            for x in sequence.unbind(1):
                i, f, g, o = (x @ w.T + h @ u.T + b).chunk(4, dim=1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
            units = (summary @ branch.T + branch_bias).relu()
            logits.append(torch.cat([h, units], dim=1) @ head + head_bias)
        return torch.stack(logits, dim=1).numpy()

    return run
