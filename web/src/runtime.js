// The C runtime in eyrie.wasm: its memory, calls into it, and what runtime/system/web.h asks of us.
import { webGpuImports } from "./webgpu.js";
import { startWorker } from "./workers.js";

const INITIAL_PAGES = 32;
const MOST_PAGES = 65536;
const SUSPENDED_STACK_BYTES = 1 << 16;
// The C library's formatting brings these in, though the runtime opens no file. 8 is WASI's EBADF.
const NO_FILES = { fd_close: () => 8, fd_seek: () => 8, fd_write: () => 8 };
// The values of ey_status_code_t that imports give.
export const CODES = {
  RESOURCE_EXHAUSTED: 8,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  DATA_LOSS: 15,
  INCOMPATIBLE: 18,
};

export class Failure extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * A module says whether its memory is shared, and only some pages may share. So the flag in its
 * import of `env.memory` is set here, and one file serves both.
 * @param {Uint8Array} code
 * @param {boolean} isShared
 */
function withSharing(code, isShared) {
  const wanted = new TextEncoder().encode("\x03env\x06memory\x02");
  const start = code.findIndex((_, at) => wanted.every((byte, i) => code[at + i] === byte));
  if (start >= 0) code[start + wanted.length] = isShared ? 3 : 1;
  return code;
}

/**
 * The `dylink.0` section begins with a subsection's kind and length, and then this size.
 * @param {WebAssembly.Module} module
 */
function dataSize(module) {
  const bytes = new Uint8Array(WebAssembly.Module.customSections(module, "dylink.0")[0]).subarray(
    2,
  );
  const last = bytes.findIndex((byte) => byte < 128);
  return bytes.subarray(0, last + 1).reduceRight((size, byte) => 128 * size + (byte & 127), 0);
}

/** @typedef {{module: WebAssembly.Module, data: number, count: number}} Kernels */

export class Runtime {
  /** @type {any} The functions that web/CMakeLists.txt exports. */
  c;
  /** @type {Kernels[]} */
  #kernels = [];
  #module;
  #memory;
  /** @type {Promise<any> | undefined} What a suspended call is waiting for. */
  #awaited;
  /** @type {any} */
  #arrived;
  #suspendedStack = 0;

  /**
   * @param {WebAssembly.Module} module
   * @param {WebAssembly.Memory} memory
   */
  constructor(module, memory) {
    this.#module = module;
    this.#memory = memory;
    const own = {
      ey_web_link_kernels: this.#linkKernels.bind(this),
      ey_web_start_thread: this.#startThread.bind(this),
      ey_web_clock_ms: () => performance.now(),
    };
    const gpu = Object.entries(webGpuImports(this)).map(([name, call]) => [
      name,
      this.#suspending(call),
    ]);
    const env = { memory, ...own, ...Object.fromEntries(gpu) };
    this.c = new WebAssembly.Instance(module, { env, wasi_snapshot_preview1: NO_FILES }).exports;
  }

  /**
   * @param {Uint8Array} code
   * @param {boolean} shared
   */
  static async start(code, shared) {
    const module = await WebAssembly.compile(withSharing(code, shared));
    const runtime = new Runtime(
      module,
      new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum: MOST_PAGES, shared }),
    );
    runtime.c._initialize();
    runtime.#suspendedStack = runtime.allocate(SUSPENDED_STACK_BYTES);
    return runtime;
  }

  // ---- Memory. A view is of no use once the memory has grown, so none is kept. ----

  get view() {
    return new DataView(this.#memory.buffer);
  }

  /**
   * @param {number} address
   * @param {number} [size]
   */
  bytes(address, size) {
    return new Uint8Array(this.#memory.buffer, address >>> 0, size);
  }

  /** @param {number} address */
  word(address) {
    return this.view.getUint32(address >>> 0, true);
  }

  /**
   * @param {number} address
   * @param {number} value
   */
  setWord(address, value) {
    this.view.setUint32(address >>> 0, value, true);
  }

  /**
   * @param {number} address
   * @param {number} [length] By default the text ends at a NUL.
   */
  text(address, length = this.bytes(address).indexOf(0)) {
    return new TextDecoder().decode(this.bytes(address, length).slice());
  }

  /**
   * @param {number} size
   * @returns {number} Memory for `free`.
   */
  allocate(size) {
    const address = size < 2 ** 32 ? this.c.ey_web_allocate(size) >>> 0 : 0;
    if (!address) throw new Failure("RESOURCE_EXHAUSTED", `out of memory for ${size} bytes`);
    return address;
  }

  /** @param {Uint8Array | string} contents A string gets a NUL. */
  copy(contents) {
    const bytes =
      typeof contents === "string" ? new TextEncoder().encode(`${contents}\0`) : contents;
    const address = this.allocate(bytes.length);
    this.bytes(address).set(bytes);
    return address;
  }

  // ---- Statuses ----

  /**
   * @param {number} code
   * @param {string} message
   * @returns {number}
   */
  status(code, message) {
    const text = this.copy(message);
    const status = this.c.ey_web_failure(code, text);
    this.c.free(text);
    return status;
  }

  /** @param {number} status Is thrown, if it is a failure. */
  check(status) {
    if (!status) return;
    const code = this.text(this.c.ey_status_code_name(this.c.ey_status_code(status)));
    const message = this.text(this.c.ey_status_message(status));
    this.c.ey_status_free(status);
    throw new Failure(code, message);
  }

  // ---- Waiting. C expects WebGPU to block, so Binaryen's Asyncify saves and restores its stack. ----

  /**
   * Calls a function that gives a status, and may wait for the GPU on its way.
   * @param {(...values: number[]) => number} exported
   * @param {number[]} values
   */
  async call(exported, ...values) {
    let status = exported(...values);
    while (this.#awaited) {
      this.c.asyncify_stop_unwind();
      this.#arrived = await this.#awaited;
      this.c.asyncify_start_rewind(this.#suspendedStack);
      status = exported(...values);
    }
    this.check(status);
  }

  /** @param {(...values: any[]) => any} call An import, which may give a promise. */
  #suspending(call) {
    return (/** @type {any[]} */ ...values) => {
      if (this.#awaited) {
        this.#awaited = undefined;
        this.c.asyncify_stop_rewind();
        return this.#arrived;
      }
      const result = call(...values);
      if (!(result instanceof Promise)) return result;
      this.#awaited = result;
      this.setWord(this.#suspendedStack, this.#suspendedStack + 8);
      this.setWord(this.#suspendedStack + 4, this.#suspendedStack + SUSPENDED_STACK_BYTES);
      this.c.asyncify_start_unwind(this.#suspendedStack);
    };
  }

  // ---- Kernels and threads ----

  /**
   * @param {Kernels} kernels
   * @returns {number} Where the first one is in the table. That is the same in every thread.
   */
  link({ module, data, count }) {
    const { __indirect_function_table: table, __stack_pointer } = this.c;
    const env = {
      memory: this.#memory,
      __indirect_function_table: table,
      __stack_pointer,
      __memory_base: data | 0,
      __table_base: 0,
    };
    const first = table.grow(count);
    for (const [name, kernel] of Object.entries(
      new WebAssembly.Instance(module, { env }).exports,
    )) {
      if (name.startsWith("ey_kernel_"))
        table.set(first + Number(name.slice("ey_kernel_".length)), kernel);
    }
    return first;
  }

  /** @type {(address: number, size: number, count: number, first: number) => number} */
  #linkKernels(address, size, count, first) {
    const isShared = !(this.#memory.buffer instanceof ArrayBuffer);
    try {
      const module = new WebAssembly.Module(
        withSharing(this.bytes(address, size).slice(), isShared),
      );
      const kernels = { module, data: this.allocate(dataSize(module)), count };
      this.setWord(first, this.link(kernels));
      this.#kernels.push(kernels);
      return 0;
    } catch (/** @type {any} */ error) {
      return this.status(
        error instanceof Failure ? CODES.RESOURCE_EXHAUSTED : CODES.INCOMPATIBLE,
        error.message,
      );
    }
  }

  /**
   * If the thread never starts, the others do its share.
   * @type {(run: number, argument: number, stackTop: number) => void}
   */
  #startThread(run, argument, stackTop) {
    const start = {
      task: "help",
      module: this.#module,
      memory: this.#memory,
      kernels: this.#kernels,
    };
    startWorker(
      () => {},
      () => {},
    ).postMessage({ ...start, run, argument, stackTop });
  }
}

/**
 * @param {{module: WebAssembly.Module, memory: WebAssembly.Memory, kernels: Kernels[], run: number,
 *   argument: number, stackTop: number}} start
 */
export function runThread({ module, memory, kernels, run, argument, stackTop }) {
  const runtime = new Runtime(module, memory);
  runtime.c.__stack_pointer.value = stackTop;
  runtime.c.__wasm_init_tls(stackTop);
  for (const each of kernels) runtime.link(each);
  runtime.c.ey_web_run_thread(run, argument);
}
