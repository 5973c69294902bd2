"""Calls models through the package that `make web` builds, in Node or in a browser."""

import base64
import json

import numpy as np

from support.command import BUILD, require, run_program

SITE = BUILD / "web"
TRIPLE = "--iree-llvmcpu-target-triple=wasm32-unknown-unknown"
BOTH_BACKENDS = ["--target=webgpu,cpu", TRIPLE]

ARRAYS = {"f4": "Float32", "f8": "Float64", "i8": "BigInt64", "u8": "BigUint64", "b1": "Uint8"}
ARRAYS |= {"f2": "Uint16", "i1": "Int8", "i2": "Int16", "i4": "Int32"}
ARRAYS |= {"u1": "Uint8", "u2": "Uint16", "u4": "Uint32"}


def input_text(array):
    data = base64.b64encode(array.tobytes()).decode()
    elements = f"Uint8Array.from(atob('{data}'), (letter) => letter.charCodeAt(0)).buffer"
    kind = ARRAYS[array.dtype.str[1:]]
    return f"{{data: new {kind}Array({elements}), shape: {list(array.shape)}}}"


def call_script(source, inputs, calls=1, **options):
    """The body of an async function that has `load`. It returns what `results_of` reads."""
    return f"""
        const model = await load({json.dumps(str(source))}, {json.dumps(options)});
        const given = [{", ".join(map(input_text, inputs))}];
        const [{{inputs, outputs}}] = model.functions;
        const named = Object.fromEntries(inputs.map((port, i) => [port.name, given[i]]));
        let results;
        for (let i = 0; i < {calls}; i++) results = await model.run(named);
        model.dispose();
        const text = ({{buffer}}) =>
          btoa(Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join(""));
        const tensors = outputs.map((port) => results[port.name]);
        return {{...model, tensors: tensors.map((y) => ({{...y, data: text(y.data)}}))}};"""


def results_of(answer):
    def array(data, shape, dtype):
        name = dtype.replace("ui", "uint", 1) if dtype[0] == "u" else dtype.replace("i", "int")
        name = "bool" if dtype == "i1" else name.replace("f", "float")
        return np.frombuffer(base64.b64decode(data), name).reshape(shape)

    return [array(**tensor) for tensor in answer["tensors"]]


def in_node(eyrie, body, package=SITE / "package"):
    """Runs the body of an async function that has the package's names, and gives its result."""
    script = eyrie.path(".mjs")
    entry = (package / "eyrie.js").as_uri()
    script.write_text(f"""import {{ load, EyrieError }} from "{entry}";
        console.log(JSON.stringify(await (async () => {{ {body} }})()));""")
    return json.loads(run_program(require("node"), script, timeout=120))
