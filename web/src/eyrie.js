// The interface that a page sees. Each model runs in a worker of its own, so nothing here blocks.
import { processorCount, startWorker } from "./workers.js";

/**
 * Floats of fewer than 32 bits are given as their bits, and 4-bit types two to a byte.
 * @typedef {Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | BigInt64Array
 *   | Uint8Array | Uint8ClampedArray | Uint16Array | Uint32Array | BigUint64Array} Elements
 */

/**
 * A dense, row-major array.
 * @typedef {object} Tensor
 * @property {Elements} data
 * @property {number[]} shape
 * @property {string} dtype As the `eyrie` command prints it, such as "f32", "ui8" or "i1".
 */

/**
 * Bare elements will do if they decide the shape, as when at most one size is dynamic.
 * @typedef {Elements | {data: Elements, shape: readonly number[]}} Input
 */

/**
 * @typedef {object} Port
 * @property {string} name Its position, such as "0", if the model gives it none of its own.
 * @property {string} dtype
 * @property {(number | string)[]} shape A dynamic size is its name, or "?".
 */

/** @typedef {{name: string, inputs: Port[], outputs: Port[]}} Signature */
/** @typedef {"webgpu" | "wasm"} Backend */

/**
 * @typedef {object} LoadOptions
 * @property {Backend} [backend] By default WebGPU if that can run the model, else WebAssembly.
 * @property {number} [threads] For WebAssembly, on a cross-origin isolated page or in Node.
 * @property {(loaded: number, total: number | undefined) => void} [onProgress] Counts bytes.
 * @property {AbortSignal} [signal] Stops the loading.
 */

const MOST_DEFAULT_THREADS = 8;

export class EyrieError extends Error {
  /**
   * @param {string} code The status, such as "INVALID_ARGUMENT".
   * @param {string} message
   */
  constructor(code, message) {
    super(`${code}; ${message}`);
    this.name = "EyrieError";
    this.code = code;
  }
}

/** Sends requests to a model's worker, which answers them in order. */
class Channel {
  /** @type {{resolve: (value: any) => void, reject: (error: Error) => void}[]} */
  #waiting = [];
  /** @type {EyrieError | undefined} */
  #closed;
  #worker;

  /** @param {LoadOptions["onProgress"]} onProgress */
  constructor(onProgress) {
    this.#worker = startWorker(
      (message) =>
        message.progress ? onProgress?.(message.loaded, message.total) : this.#answer(message),
      (reason) => this.close(new EyrieError("INTERNAL", `the model's worker failed: ${reason}`)),
    );
  }

  /** @param {{value?: any, code?: string, message: string, isFatal?: boolean}} answer */
  #answer({ value, code, message, isFatal }) {
    if (code && isFatal) return this.close(new EyrieError(code, message));
    const request = this.#waiting.shift();
    if (!this.#waiting.length) this.#worker.unref?.();
    if (code) request?.reject(new EyrieError(code, message));
    else request?.resolve(value);
  }

  /**
   * @param {object} request
   * @param {ArrayBufferLike[]} moved Buffers that the worker takes over.
   */
  ask(request, moved) {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw this.#closed;
      this.#worker.postMessage(request, moved);
      this.#worker.ref?.();
      this.#waiting.push({ resolve, reject });
    });
  }

  /** @param {EyrieError} error What every unanswered and later request fails with. */
  close(error) {
    this.#closed ??= error;
    this.#worker.terminate();
    for (const request of this.#waiting.splice(0)) request.reject(error);
  }
}

/**
 * The elements alone, since posting a view would copy all of the buffer behind it.
 * @param {string} name
 * @param {any} input
 */
function copyInput(name, input) {
  const data = ArrayBuffer.isView(input) ? input : input?.data;
  if (!ArrayBuffer.isView(data) || data instanceof DataView) {
    throw new EyrieError(
      "INVALID_ARGUMENT",
      `input '${name}' must be a typed array, or {data, shape}`,
    );
  }
  // Not `slice`, which makes no copy of one of Node's Buffers.
  const bytes = new Uint8Array(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
  return { name, bytes, kind: /** @type {any} */ (data)[Symbol.toStringTag], shape: input.shape };
}

export class Model {
  #channel;

  /**
   * Use `load`.
   * @private
   * @param {any} channel
   * @param {{backend: Backend, threads: number, functions: Signature[]}} loaded
   */
  constructor(channel, { backend, threads, functions }) {
    this.#channel = channel;
    /** @readonly */
    this.backend = backend;
    /** @readonly */
    this.threads = threads;
    /** @readonly */
    this.functions = functions;
  }

  /**
   * Calls a function. The inputs are copied at once, and calls run in the order that they are made.
   * @param {Record<string, Input>} inputs
   * @param {string} [name] Needed only if the model has several functions.
   * @returns {Promise<Record<string, Tensor>>}
   */
  async run(inputs, name) {
    if (ArrayBuffer.isView(inputs)) {
      throw new EyrieError("INVALID_ARGUMENT", "give the inputs by name, as in run({x: array})");
    }
    const copies = Object.entries(inputs).map((entry) => copyInput(...entry));
    const moved = copies.map((copy) => copy.bytes.buffer);
    return Object.fromEntries(
      await this.#channel.ask({ task: "run", name, inputs: copies }, moved),
    );
  }

  /** Frees the model's memory and threads, and stops any call. */
  dispose() {
    this.#channel.close(new EyrieError("CANCELLED", "the model was disposed of"));
  }
}

/** @param {LoadOptions} options */
function checkOptions({ backend, threads }) {
  if (backend !== undefined && backend !== "webgpu" && backend !== "wasm") {
    throw new EyrieError("INVALID_ARGUMENT", `the backend is "webgpu" or "wasm", not "${backend}"`);
  }
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1)) {
    throw new EyrieError(
      "INVALID_ARGUMENT",
      `threads must be a whole number from 1, not ${threads}`,
    );
  }
}

/**
 * Loads a module that `eyrie compile` wrote.
 * @param {string | URL | BufferSource} source Its URL, in Node also a path, or its bytes.
 * @param {LoadOptions} [options]
 * @returns {Promise<Model>}
 */
export async function load(source, options = {}) {
  checkOptions(options);
  const { backend, onProgress, signal } = options;
  const threads =
    options.threads ?? Math.min(Math.ceil(processorCount() / 2), MOST_DEFAULT_THREADS);
  const isPlace = typeof source === "string" || source instanceof URL;
  const base = globalThis.document?.baseURI ?? globalThis.location?.href;
  const channel = new Channel(onProgress);
  const abort = () => channel.close(new EyrieError("CANCELLED", "the loading was aborted"));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    const request = {
      task: "load",
      source: isPlace ? String(source) : source,
      base,
      backend,
      threads,
    };
    return new /** @type {any} */ (Model)(channel, await channel.ask(request, []));
  } catch (error) {
    abort();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
