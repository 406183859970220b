"""A folded network in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.speed.rivals import Run
from demur.engine.folded import Array, Batch, FoldedNetwork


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
