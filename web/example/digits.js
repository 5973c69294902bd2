// Shows what examples/digits/digits.onnx makes of a drawing.
import { load } from "../package/eyrie.js";

// The network was trained on 8x8 images with levels from 0 to 16, of digits that fill their height.
const SIDE = 8;
const DARKEST = 16;
const PEN_WIDTH = 30;
const BACKEND_NAMES = { webgpu: "WebGPU", wasm: "WebAssembly" };

const byId = (/** @type {string} */ id) => /** @type {any} */ (document.getElementById(id));
/** @type {HTMLCanvasElement} */
const pad = byId("pad");
const pen = /** @type {CanvasRenderingContext2D} */ (
  pad.getContext("2d", { willReadFrequently: true })
);
Object.assign(pen, { lineWidth: PEN_WIDTH, lineCap: "round", lineJoin: "round" });

const rows = Array.from({ length: 10 }, (_, digit) => {
  const row = byId("scores").insertRow();
  row.append(Object.assign(document.createElement("th"), { textContent: digit }));
  return {
    row,
    meter: row.insertCell().appendChild(document.createElement("meter")),
    share: row.insertCell(),
  };
});

/** @type {import("../package/eyrie.js").Model | undefined} */
let model;
let loading = new AbortController();

/** @param {string} text It may come from a model, and so is never markup. */
function say(text) {
  byId("status").textContent = text;
}

/** @param {number[]} scores */
function show(scores) {
  for (const [digit, { row, meter, share }] of rows.entries()) {
    meter.value = scores[digit] ?? 0;
    share.textContent = scores.length ? `${(100 * scores[digit]).toFixed(1)}%` : "";
    row.classList.toggle("best", scores[digit] === Math.max(...scores));
  }
}

/** The ink, centred and scaled to fill the image; or undefined if there is none. */
function image() {
  const { data, width } = pen.getImageData(0, 0, pad.width, pad.height);
  /** @type {number[][]} */
  const ink = [];
  for (let i = 0; i < data.length / 4; i++)
    if (data[4 * i + 3] > 127) ink.push([i % width, Math.floor(i / width)]);
  if (!ink.length) return undefined;
  const low = [0, 1].map((axis) =>
    ink.reduce((least, point) => Math.min(least, point[axis]), Infinity),
  );
  const high = [0, 1].map((axis) => ink.reduce((most, point) => Math.max(most, point[axis]), 0));
  const cell = (Math.max(high[0] - low[0], high[1] - low[1]) + 1) / SIDE;
  const levels = new Float32Array(SIDE * SIDE);
  for (const point of ink) {
    const [x, y] = point.map((at, axis) =>
      Math.floor((at - (low[axis] + high[axis]) / 2) / cell + SIDE / 2),
    );
    levels[SIDE * y + x] += DARKEST / cell ** 2;
  }
  return levels;
}

async function predict() {
  const [current, levels] = [model, image()];
  if (!current || !levels) return;
  const { inputs, outputs } = current.functions[0];
  const start = performance.now();
  const scores = [
    .../** @type {Float32Array} */ (
      (await current.run({ [inputs[0].name]: levels }))[outputs[0].name].data
    ),
  ];
  const time = (performance.now() - start).toFixed(1);
  show(scores);
  say(
    `That is a ${scores.indexOf(Math.max(...scores))}. It took ${time} ms on ${BACKEND_NAMES[current.backend]}.`,
  );
}

async function loadModel() {
  loading.abort();
  loading = new AbortController();
  model?.dispose();
  model = undefined;
  model = await load("digits.eyr", {
    backend: byId("backend").value || undefined,
    signal: loading.signal,
    onProgress: (loaded, total) =>
      say(`Loading… ${total ? `${Math.round((100 * loaded) / total)}%` : `${loaded} bytes`}`),
  });
  say(`Ready, on ${BACKEND_NAMES[model.backend]}.`);
  await predict();
}

/** @param {any} error Choosing another backend cancels what the last one was doing. */
function report(error) {
  if (error.code !== "CANCELLED") say(error.message);
}

/** @param {PointerEvent} event */
function drawTo({ offsetX, offsetY }) {
  pen.lineTo(offsetX, offsetY);
  pen.stroke();
}

pad.onpointerdown = (event) => {
  pad.setPointerCapture(event.pointerId);
  pen.beginPath();
  pen.moveTo(event.offsetX - 0.1, event.offsetY);
  drawTo(event);
};
pad.onpointermove = (event) => pad.hasPointerCapture(event.pointerId) && drawTo(event);
pad.onpointerup = () => predict().catch(report);
byId("clear").onclick = () => {
  pen.clearRect(0, 0, pad.width, pad.height);
  show([]);
  if (model) say(`Ready, on ${BACKEND_NAMES[model.backend]}.`);
};
byId("backend").onchange = () => loadModel().catch(report);
loadModel().catch(report);
