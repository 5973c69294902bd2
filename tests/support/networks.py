"""Small networks for GPUs. Each function gives a model and the inputs of a call.

They have every kind of layer of their namesakes, but few and narrow ones, since lavapipe spends its
time compiling each distinct kernel.
"""

import numpy as np
from onnx import helper

from bench import llama
from support.gpu import model_of
from support.onnx_checks import floats, integers


class Network:
    def __init__(self):
        self.nodes, self.constants = [], {}

    def add(self, operator, *operands, **attributes):
        """An operand is a value's name, or an array."""
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array)
        return name

    def weights(self, *shape, inputs=1):
        return floats(*shape, seed=len(self.nodes)) / np.float32(inputs**0.5)

    def convolve(self, x, inputs, outputs, size=1, stride=1, group=1, clips=True):
        shape = outputs, inputs // group, size, size
        filters = self.weights(*shape, inputs=np.prod(shape[1:]))
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": group}
        x = self.add("Conv", x, filters, self.weights(outputs), **window)
        return self.add("Clip", x, np.float32(0), np.float32(6)) if clips else x

    def project(self, x, inputs, outputs):
        product = self.add("MatMul", x, self.weights(inputs, outputs, inputs=inputs))
        return self.add("Add", product, self.weights(outputs))

    def normalise(self, x, residual, width):
        total = self.add("Add", x, residual)
        return self.add("LayerNormalization", total, self.weights(width), self.weights(width))

    def model(self, result, inputs):
        nodes = [*self.nodes, helper.make_node("Identity", [result], ["y"])]
        return model_of(nodes, inputs, self.constants, np.float32)


def mobilenet_v2():
    network, image = Network(), floats(2, 3, 20, 20)
    x = network.convolve("image", 3, 8, size=3, stride=2)
    for stride in (1, 2):
        wide = network.convolve(x, 8, 48)
        wide = network.convolve(wide, 48, 48, size=3, stride=stride, group=48)
        narrow = network.convolve(wide, 48, 8, clips=False)
        x = network.add("Add", x, narrow) if stride == 1 else narrow
    pooled = network.add("GlobalAveragePool", network.convolve(x, 8, 32))
    scores = network.project(network.add("Flatten", pooled), 32, 10)
    return network.model(scores, {"image": image}), [image]


def attend(network, x, mask, width, heads):
    def split(order):
        parts = network.add("Reshape", network.project(x, width, width), [0, 0, heads, -1])
        return network.add("Transpose", parts, perm=order)

    scores = network.add("MatMul", split([0, 2, 1, 3]), split([0, 2, 3, 1]))
    scores = network.add("Mul", scores, np.float32((width / heads) ** -0.5))
    penalty = network.add("Mul", network.add("Sub", np.float32(1), mask), np.float32(-1e4))
    probabilities = network.add("Softmax", network.add("Add", scores, penalty))
    mixed = network.add("MatMul", probabilities, split([0, 2, 1, 3]))
    joined = network.add("Transpose", mixed, perm=[0, 2, 1, 3])
    return network.project(network.add("Reshape", joined, [0, 0, width]), width, width)


def minilm():
    network, width, length = Network(), 32, 12
    inputs = {"tokens": integers(0, 50, 1, length), "mask": np.float32([np.arange(length) < 9])}
    words = network.add("Gather", network.weights(50, width), "tokens")
    x = network.normalise(words, network.weights(length, width), width)
    for _ in range(2):
        x = network.normalise(attend(network, x, "mask", width, heads=2), x, width)
        hidden = network.add("Gelu", network.project(x, width, 4 * width))
        x = network.normalise(network.project(hidden, 4 * width, width), x, width)
    pooled = network.add("LpNormalization", network.add("MatMul", "mask", x))
    return network.model(pooled, inputs), list(inputs.values())


class FloatBuilder(llama.Builder):
    def project(self, x, name):
        _, outputs, inputs = next(row for row in self.shape.matrices() if row[0] == name)
        weights = floats(inputs, outputs, seed=len(self.nodes)) / np.float32(inputs**0.5)
        return self.add("MatMul", x, self.constant(weights))


def llama_in_f32():
    return four_bit_llama(FloatBuilder)


def four_bit_llama(builder=llama.Builder):
    shape = llama.Shape(layers=1, width=64, hidden=96, heads=4, cache_heads=2, vocabulary=100)
    model = builder(shape, accuracy_level=1).model()
    tokens = integers(0, 100, 1, 5)
    inputs = [tokens, np.ones_like(tokens), *[np.zeros((1, 2, 0, 16), np.float32)] * 2]
    return model, inputs


def image_generator():
    network, noise = Network(), floats(1, 8, 3, 3)
    x = "noise"
    for inputs, outputs, size, group in ((8, 12, 4, 1), (12, 12, 3, 3), (12, 3, 4, 1)):
        filters = network.weights(inputs, outputs // group, size, size, inputs=inputs * size)
        window = {"strides": [2, 2], "pads": [1] * 4, "group": group}
        x = network.add("ConvTranspose", x, filters, network.weights(outputs), **window)
        x = network.add("Tanh" if outputs == 3 else "LeakyRelu", x)
    return network.model(x, {"noise": noise}), [noise]
