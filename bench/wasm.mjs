// The part of bench/wasm.py that runs in Node. It writes the first result, and prints each call's
// milliseconds.
//
// usage: node bench/wasm.mjs PACKAGE MODULE THREADS CALLS RESULT INPUT...
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

// The engine first runs a quick, unoptimised translation of each kernel.
const WARM_UP_MS = 2000;
const ARRAYS = { f32: Float32Array, i32: Int32Array, i64: BigInt64Array };

const [folder, module, threads, calls, result, ...files] = process.argv.slice(2);
const { load } = await import(pathToFileURL(`${folder}/eyrie.js`));
const model = await load(module, { backend: "wasm", threads: Number(threads) });
const [{ inputs, outputs }] = model.functions;

// Each input is a file of bytes, and its sizes after an @.
function read(file, port) {
  const [path, sizes] = file.split("@");
  const data = new ARRAYS[port.dtype](new Uint8Array(readFileSync(path)).buffer);
  return [port.name, { data, shape: sizes.split("x").map(Number) }];
}

const given = Object.fromEntries(files.map((file, i) => read(file, inputs[i])));
writeFileSync(result, (await model.run(given))[outputs[0].name].data);
const warm = performance.now() + (calls > 0 ? WARM_UP_MS : 0);
while (performance.now() < warm) await model.run(given);
for (let i = 0; i < calls; i++) {
  const start = performance.now();
  await model.run(given);
  console.log(performance.now() - start);
}
