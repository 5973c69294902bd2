// What differs between browsers and Node. Node's modules are not imported, so no bundler sees them.

/**
 * @param {string} name
 * @returns {any} Undefined in a browser.
 */
const builtin = (name) => /** @type {any} */ (globalThis).process?.getBuiltinModule?.(name);
const threads = builtin("node:worker_threads");

/**
 * @typedef {object} Connection
 * @property {(message: any, moved?: any) => void} postMessage
 * @property {() => void} terminate
 * @property {() => void} [ref] In Node, whether the worker keeps the process alive.
 * @property {() => void} [unref]
 */

/**
 * Starts worker.js.
 * @param {(message: any) => void} onMessage
 * @param {(reason: string) => void} onFailure
 * @returns {Connection}
 */
export function startWorker(onMessage, onFailure) {
  if (threads) {
    const worker = new threads.Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
    return worker
      .on("message", onMessage)
      .on("error", (/** @type {Error} */ error) => onFailure(error.message));
  }
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  worker.onmessage = (event) => onMessage(event.data);
  worker.onerror = (event) => onFailure(event.message ?? "its script could not be loaded");
  return worker;
}

/**
 * In a worker, the other end of `startWorker`.
 * @param {(message: any) => void} onMessage
 * @returns {Connection}
 */
export function connectToParent(onMessage) {
  const parent = threads?.parentPort ?? globalThis;
  parent.onmessage = (/** @type {MessageEvent} */ event) => onMessage(event.data);
  return parent;
}

/** @returns {number} */
export function processorCount() {
  return builtin("node:os")?.availableParallelism() ?? navigator.hardwareConcurrency;
}

export function canShareMemory() {
  return Boolean(threads || globalThis.crossOriginIsolated);
}

/**
 * As `fetch`, which in Node cannot read files.
 * @param {string} place
 * @param {string} [base]
 */
export async function open(place, base) {
  if (!threads || /^(https?|data):/.test(place)) return fetch(new URL(place, base));
  const bytes = await builtin("node:fs").promises.readFile(
    place.startsWith("file:") ? new URL(place) : place,
  );
  return new Response(bytes, { headers: { "Content-Length": bytes.length } });
}
