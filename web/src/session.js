// A model in the runtime, through the functions of eyrie/runtime.h. Offsets into its structures are
// those of wasm32, where a pointer or a size_t is four bytes.
import { Failure } from "./runtime.js";

/** @typedef {import("./eyrie.js").Tensor} Tensor */
/** @typedef {import("./eyrie.js").Port} Port */
/** @typedef {{name: string, bytes: Uint8Array, kind: string, shape?: any}} Input */

/** The array for each type. The first for an array is what it means by itself; others are bytes. */
const ARRAYS = Object.entries({
  f32: Float32Array,
  f64: Float64Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  ui8: Uint8Array,
  ui16: Uint16Array,
  ui32: Uint32Array,
  ui64: BigUint64Array,
  f16: Uint16Array,
  bf16: Uint16Array,
});

/** @param {string} dtype */
const arrayFor = (dtype) => ARRAYS.find(([name]) => name === dtype)?.[1] ?? Uint8Array;

/** @param {string} message */
const invalid = (message) => new Failure("INVALID_ARGUMENT", message);

/**
 * The port's type if the array holds that, and else the array's own, which the runtime will refuse.
 * @param {Input} input
 * @param {Port} port
 */
function typeOf({ kind }, port) {
  if (kind === "Float16Array") return "f16";
  const plain = kind.replace("Clamped", "");
  if (arrayFor(port.dtype).name === plain) return port.dtype;
  return ARRAYS.find(([, array]) => array.name === plain)?.[0] ?? "none";
}

/**
 * @param {Input} input
 * @param {Port} port
 * @param {number} bits Of an element.
 * @returns {number[]}
 */
function shapeOf({ name, bytes, shape }, port, bits) {
  const product = (/** @type {any[]} */ sizes) => sizes.reduce((total, size) => total * size, 1);
  const count = (8 * bytes.length) / bits;
  if (shape === undefined) {
    const fixed = port.shape.filter((size) => typeof size === "number");
    if (port.shape.length > fixed.length + 1)
      throw invalid(`input '${name}' has several dynamic sizes, so give it as {data, shape}`);
    shape = port.shape.map((size) =>
      typeof size === "number" ? size : Math.floor(count / (product(fixed) || 1)),
    );
  }
  if (!Array.isArray(shape) || !shape.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw invalid(`the shape of input '${name}' must be an array of whole numbers, not ${shape}`);
  }
  if (Math.ceil((product(shape) * bits) / 8) === bytes.length) return shape;
  throw invalid(
    `input '${name}' is ${port.dtype}[${port.shape}], and its ${count} elements do not make [${shape}]`,
  );
}

/**
 * Tensors are passed by name, so a port that has none, or that of an earlier one, takes its position.
 * @param {Port[]} ports
 */
function distinct(ports) {
  const taken = new Set(["", ...ports.map((port) => port.name)]);
  const seen = new Set([""]);
  for (const [position, port] of ports.entries()) {
    if (seen.has(port.name))
      for (port.name = `${position}`; taken.has(port.name); ) port.name += "_";
    seen.add(port.name);
  }
  return ports;
}

export class Session {
  #runtime;
  #module;
  #device = 0;
  #session = 0;
  /** Where functions put a result. */
  #out;
  /** @type {Map<string, number>} */
  #dtypes = new Map();

  /**
   * @param {import("./runtime.js").Runtime} runtime
   * @param {Uint8Array[]} chunks The module file. They are taken out of the list.
   */
  constructor(runtime, chunks) {
    const { c } = (this.#runtime = runtime);
    this.#out = runtime.allocate(4);
    for (let dtype = 1; c.ey_dtype_bits(dtype); dtype++)
      this.#dtypes.set(runtime.text(c.ey_dtype_name(dtype)), dtype);
    const size = chunks.reduce((total, chunk) => total + chunk.length, 0);
    const file = runtime.allocate(size);
    chunks.splice(0).reduce((at, chunk) => (runtime.bytes(at).set(chunk), at + chunk.length), file);
    const systemHeap = runtime.copy(new Uint8Array(8));
    this.#module = this.#result(c.ey_module_wrap(file, size, systemHeap, this.#out));
  }

  /** @param {number} status Of a function that was given `#out`. */
  #result(status) {
    this.#runtime.check(status);
    return this.#runtime.word(this.#out);
  }

  /** @param {number} threads 0 for WebGPU. */
  async #startOn(threads) {
    const runtime = this.#runtime;
    await runtime.call(runtime.c.ey_web_open_device, threads, this.#out);
    this.#device = this.#result(0);
    try {
      await runtime.call(runtime.c.ey_session_create, this.#module, this.#device, 0, this.#out);
    } catch (error) {
      if (error instanceof Failure) runtime.c.ey_device_release(this.#device);
      throw error;
    }
    this.#session = this.#result(0);
  }

  /**
   * Takes the first backend that works. If none does, the error gives each one's reason.
   * @param {import("./eyrie.js").Backend[]} backends
   * @param {number} threads
   */
  async start(backends, threads) {
    const failures = [];
    for (const backend of backends) {
      try {
        await this.#startOn(backend === "wasm" ? threads : 0);
        return backend;
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        failures.push(error);
      }
    }
    const cause =
      failures.find(({ code }) => code !== "UNAVAILABLE" && code !== "INCOMPATIBLE") ??
      failures[failures.length - 1];
    throw new Failure(cause.code, failures.map(({ message }) => message).join("; and "));
  }

  // ---- Signatures ----

  /**
   * @param {number} address
   * @param {number} rank
   */
  #sizes(address, rank) {
    return Array.from({ length: rank }, (_, i) =>
      Number(this.#runtime.view.getBigInt64((address >>> 0) + 8 * i, true)),
    );
  }

  /**
   * @param {number} address
   * @param {number} count
   */
  #words(address, count) {
    return Array.from({ length: count }, (_, i) => this.#runtime.word(address + 4 * i));
  }

  /**
   * @param {number} address Of an ey_port_t.
   * @returns {Port}
   */
  #port(address) {
    const runtime = this.#runtime;
    const [name, dtype, rank, shape, sizeNames] = this.#words(address, 5);
    const named = (/** @type {number} */ axis) =>
      runtime.text(runtime.word(sizeNames + 4 * axis)) || "?";
    return {
      name: runtime.text(name),
      dtype: runtime.text(runtime.c.ey_dtype_name(dtype)),
      shape: this.#sizes(shape, rank).map((size, axis) => (size < 0 ? named(axis) : size)),
    };
  }

  /** @param {number} address Of an ey_function_t. */
  #signature(address) {
    const [name, inputCount, outputCount, inputs, outputs] = this.#words(address, 5);
    return {
      name: this.#runtime.text(name),
      inputs: distinct(this.#words(inputs, inputCount).map((port) => this.#port(port))),
      outputs: distinct(this.#words(outputs, outputCount).map((port) => this.#port(port))),
    };
  }

  signatures() {
    const { c } = this.#runtime;
    const length = c.ey_module_function_count(this.#module);
    return Array.from({ length }, (_, i) => this.#signature(c.ey_module_function(this.#module, i)));
  }

  // ---- Calls ----

  /** @param {string | undefined} name */
  #find(name) {
    const { c } = this.#runtime;
    const text = name === undefined ? 0 : this.#runtime.copy(String(name));
    const status = c.ey_module_find_function(this.#module, text, this.#out);
    c.free(text);
    return this.#result(status);
  }

  /**
   * @param {Input} input
   * @param {Port} port
   */
  async #createTensor(input, port) {
    const runtime = this.#runtime;
    const dtype = this.#dtypes.get(typeOf(input, port)) ?? 0;
    const shape = shapeOf(input, port, runtime.c.ey_dtype_bits(dtype));
    const sizes = new Uint8Array(BigInt64Array.from(shape, BigInt).buffer);
    const block = runtime.allocate(sizes.length + input.bytes.length);
    runtime.bytes(block).set(sizes);
    runtime.bytes(block).set(input.bytes, sizes.length);
    await runtime
      .call(
        runtime.c.ey_tensor_create,
        this.#device,
        dtype,
        shape.length,
        block,
        block + sizes.length,
        this.#out,
      )
      .finally(() => runtime.c.free(block));
    return this.#result(0);
  }

  /**
   * @param {number} tensor
   * @returns {Promise<Tensor>}
   */
  async #readTensor(tensor) {
    const runtime = this.#runtime;
    const { c } = runtime;
    await runtime.call(c.ey_tensor_map, tensor, this.#out);
    const bytes = runtime.bytes(this.#result(0), c.ey_tensor_byte_size(tensor) >>> 0).slice();
    const dtype = runtime.text(c.ey_dtype_name(c.ey_tensor_dtype(tensor)));
    return {
      data: new (arrayFor(dtype))(bytes.buffer),
      shape: this.#sizes(c.ey_tensor_shape(tensor), c.ey_tensor_rank(tensor)),
      dtype,
    };
  }

  /**
   * @param {Input[]} given
   * @param {string | undefined} name
   * @returns {Promise<[string, Tensor][]>}
   */
  async run(given, name) {
    const runtime = this.#runtime;
    const called = this.#find(name);
    const signature = this.#signature(called);
    const { inputs, outputs } = signature;
    const ordered = inOrder(given, signature);
    const tensors = runtime.copy(new Uint8Array(4 * (inputs.length + outputs.length)));
    const results = tensors + 4 * inputs.length;
    try {
      for (const [i, port] of inputs.entries())
        runtime.setWord(tensors + 4 * i, await this.#createTensor(ordered[i], port));
      await runtime.call(
        runtime.c.ey_session_call,
        this.#session,
        called,
        tensors,
        inputs.length,
        results,
        outputs.length,
      );
      /** @type {[string, Tensor][]} */
      const read = [];
      for (const [i, port] of outputs.entries())
        read.push([port.name, await this.#readTensor(runtime.word(results + 4 * i))]);
      return read;
    } finally {
      for (const tensor of this.#words(tensors, inputs.length + outputs.length))
        runtime.c.ey_tensor_release(tensor);
      runtime.c.free(tensors);
    }
  }
}

/**
 * @param {Input[]} given
 * @param {import("./eyrie.js").Signature} signature
 */
function inOrder(given, { name, inputs }) {
  const names = inputs.map((port) => port.name);
  const stray = given.find((input) => !names.includes(input.name));
  if (stray)
    throw invalid(
      `'${name}' has no input '${stray.name}'; its inputs are ${names.join(", ") || "none"}`,
    );
  return names.map((wanted) => {
    const input = given.find((each) => each.name === wanted);
    if (!input) throw invalid(`'${name}' needs the input '${wanted}'`);
    return input;
  });
}
