// A worker either holds one model and answers eyrie.js, or is a thread that helps such a worker.
import { Failure, Runtime, runThread } from "./runtime.js";
import { Session } from "./session.js";
import { canShareMemory, connectToParent, open } from "./workers.js";

/** @type {Session} */
let session;
let latest = Promise.resolve();
const parent = connectToParent((request) => {
  if (request.task === "help") runThread(request);
  else latest = latest.then(() => answer(request));
});

/**
 * @param {string} place
 * @param {string | undefined} base
 * @param {(loaded: number, total: number | undefined) => void} [onProgress]
 * @returns {Promise<Uint8Array[]>}
 */
async function download(place, base, onProgress) {
  /** @param {any} error */
  const fail = (error) => {
    throw new Failure(
      error.code === "ENOENT" ? "NOT_FOUND" : "UNAVAILABLE",
      `cannot read '${place}': ${error.message}`,
    );
  };
  const { ok, status, headers, body } = await open(place, base).catch(fail);
  if (!ok || !body) {
    throw new Failure(
      status === 404 ? "NOT_FOUND" : "UNAVAILABLE",
      `cannot read '${place}': HTTP ${status}`,
    );
  }
  // The length of a compressed response is not that of the file.
  const total =
    (!headers.has("Content-Encoding") && Number(headers.get("Content-Length"))) || undefined;
  const [reader, chunks] = [body.getReader(), /** @type {Uint8Array[]} */ ([])];
  for (
    let loaded = 0, chunk;
    (chunk = (await reader.read().catch(fail)).value);
    chunks.push(chunk)
  ) {
    onProgress?.((loaded += chunk.length), total);
  }
  return chunks;
}

/** @param {any} source */
function bytesOf(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (ArrayBuffer.isView(source))
    return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  throw new Failure(
    "INVALID_ARGUMENT",
    "a model is loaded from a URL, an ArrayBuffer or a typed array",
  );
}

/** @param {{source: any, base?: string, backend?: "webgpu" | "wasm", threads: number}} request */
async function load({ source, base, backend, threads }) {
  if (!canShareMemory()) threads = 1;
  const [runtime, chunks] = await Promise.all([
    download(new URL("./eyrie.wasm", import.meta.url).href, base)
      .then((parts) => new Blob(parts).arrayBuffer())
      .then((code) => Runtime.start(new Uint8Array(code), threads > 1)),
    typeof source === "string"
      ? download(source, base, (loaded, total) =>
          parent.postMessage({ progress: true, loaded, total }),
        )
      : [bytesOf(source)],
  ]);
  session = new Session(runtime, chunks);
  const chosen = await session.start(backend ? [backend] : ["webgpu", "wasm"], threads);
  return {
    backend: chosen,
    threads: chosen === "wasm" ? threads : 1,
    functions: session.signatures(),
  };
}

/**
 * An error that is no status, such as a trap, leaves the runtime in no state to go on.
 * @param {any} request
 */
async function answer(request) {
  try {
    if (request.task === "load") return parent.postMessage({ value: await load(request) });
    const value = await session.run(request.inputs, request.name);
    parent.postMessage(
      { value },
      value.map(([, tensor]) => tensor.data.buffer),
    );
  } catch (/** @type {any} */ error) {
    const isFatal = !(error instanceof Failure);
    parent.postMessage({
      code: isFatal ? "INTERNAL" : error.code,
      message: error.message,
      isFatal,
    });
  }
}
