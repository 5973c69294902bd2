// The functions of src/runtime/drivers/webgpu/gpu.h, over `navigator.gpu`. A worker opens at most one
// device, and C knows WebGPU's objects by numbers.
import { CODES } from "./runtime.js";

const USAGE = { MAP_READ: 0x1, COPY_SOURCE: 0x4, COPY_TARGET: 0x8, UNIFORM: 0x40, STORAGE: 0x80 };
const ERROR_FILTERS = ["internal", "validation", "out-of-memory"];
const WINDOW_BYTES = 24;
// As EY_WEBGPU_ENABLE_SUBGROUPS.
const ENABLE_SUBGROUPS = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";

/** @typedef {any} Handle One of WebGPU's objects, for which TypeScript has no types built in. */
/** @typedef {[code: number, message: string]} Status */

/** @param {import("./runtime.js").Runtime} runtime */
export function webGpuImports(runtime) {
  /** @type {Handle} */ let device;
  /** @type {Handle} */ let encoder;
  /** @type {Handle} */ let pass;
  /** @type {Handle} The buffer that reads go through. */ let readable;
  /** @type {Status | undefined} */ let failure;
  /** @type {Status | undefined} */ let loss;
  // Asking for errors takes a round trip, so a check asks only if a buffer has been made.
  let hasAllocated = false;
  /** @type {Map<number, Handle>} */
  const objects = new Map();
  let lastNumber = 0;

  /** @param {Handle} object */
  function keep(object) {
    do lastNumber = (lastNumber % 2 ** 30) + 1;
    while (objects.has(lastNumber));
    objects.set(lastNumber, object);
    return lastNumber;
  }

  /** @param {number} address Of an ey_wgpu_window_t. */
  function windowAt(address) {
    const [offset, size] = [0, 8].map((at) =>
      Number(runtime.view.getBigUint64((address >>> 0) + at, true)),
    );
    return { buffer: objects.get(runtime.word(address + 16)), offset, size };
  }

  const watchErrors = () => ERROR_FILTERS.forEach((filter) => device.pushErrorScope(filter));

  async function collectErrors() {
    const errors = ERROR_FILTERS.map(() =>
      device.popErrorScope().catch((/** @type {Error} */ error) => error),
    );
    watchErrors();
    hasAllocated = false;
    for (const [i, error] of (await Promise.all(errors)).entries()) {
      if (error)
        failure ??= [
          i === 0 ? CODES.RESOURCE_EXHAUSTED : CODES.INTERNAL,
          `WebGPU: ${error.message}`,
        ];
    }
  }

  function takeFailure() {
    const first = loss ?? failure;
    failure = undefined;
    return first ? runtime.status(...first) : 0;
  }

  /** Ends any compute pass, so that other commands can follow. */
  function commands() {
    pass?.end();
    pass = undefined;
    return (encoder ??= device.createCommandEncoder());
  }

  function submit() {
    if (encoder) device.queue.submit([commands().finish()]);
    encoder = undefined;
  }

  /** @param {number} traits The address of an ey_wgpu_traits_t. */
  async function open(traits) {
    const gpu = /** @type {any} */ (globalThis).navigator?.gpu;
    const adapter = await gpu?.requestAdapter({ powerPreference: "high-performance" });
    if (!adapter) throw new Error("there is no adapter");
    const { maxBufferSize, maxStorageBufferBindingSize, maxStorageBuffersPerShaderStage } =
      adapter.limits;
    const hasSubgroups = adapter.features.has("subgroups");
    device = await adapter.requestDevice({
      requiredFeatures: hasSubgroups ? ["subgroups"] : [],
      requiredLimits: {
        maxBufferSize,
        maxStorageBufferBindingSize,
        maxStorageBuffersPerShaderStage,
      },
    });
    device.lost.then(
      (/** @type {Handle} */ { message }) =>
        (loss = [CODES.DATA_LOSS, `the WebGPU device is lost: ${message}`]),
    );
    watchErrors();
    runtime.view.setBigUint64(
      traits >>> 0,
      BigInt(Math.min(maxBufferSize, maxStorageBufferBindingSize)),
      true,
    );
    runtime.setWord(traits + 8, maxStorageBuffersPerShaderStage);
    runtime.setWord(traits + 12, hasSubgroups ? adapter.info.subgroupMinSize : 0);
    runtime.setWord(traits + 16, runtime.copy(ENABLE_SUBGROUPS));
  }

  /** @type {(gpu: number, source: number, data: number) => Promise<number>} */
  async function read(_, source, data) {
    const { buffer, offset, size } = windowAt(source);
    if (!(readable?.size >= size)) {
      readable?.destroy();
      readable = device.createBuffer({ size, usage: USAGE.MAP_READ | USAGE.COPY_TARGET });
    }
    commands().copyBufferToBuffer(buffer, offset, readable, 0, size);
    submit();
    const errors = collectErrors();
    try {
      await readable.mapAsync(USAGE.MAP_READ, 0, size);
      runtime.bytes(data).set(new Uint8Array(readable.getMappedRange(0, size)));
      readable.unmap();
      await errors;
    } catch (/** @type {any} */ error) {
      await errors;
      failure ??= [CODES.DATA_LOSS, `WebGPU could not read a buffer: ${error.message}`];
      readable = undefined;
    }
    return takeFailure();
  }

  /** @type {(gpu: number, source: number, length: number) => Promise<number>} */
  async function createPipeline(_, source, length) {
    const module = device.createShaderModule({ code: runtime.text(source, length) });
    try {
      return keep(
        await device.createComputePipelineAsync({
          layout: "auto",
          compute: { module, entryPoint: "main" },
        }),
      );
    } catch (/** @type {any} */ error) {
      await collectErrors();
      failure ??= [CODES.INTERNAL, `WebGPU: ${error.message}`];
      return 0;
    }
  }

  /** @type {Record<string, (...values: any[]) => any>} */
  const imports = {
    ey_wgpu_open: (_heap, _request, traits, out) =>
      open(traits).then(
        () => (runtime.setWord(out, keep(device)), 0),
        (error) => runtime.status(CODES.UNAVAILABLE, `WebGPU is not available: ${error.message}`),
      ),
    ey_wgpu_close: () => device.destroy(),
    ey_wgpu_check: () => (hasAllocated ? collectErrors().then(takeFailure) : takeFailure()),
    ey_wgpu_create_buffer(_, size) {
      hasAllocated = true;
      return keep(
        device.createBuffer({
          size: Number(size),
          usage: USAGE.STORAGE | USAGE.UNIFORM | USAGE.COPY_SOURCE | USAGE.COPY_TARGET,
        }),
      );
    },
    ey_wgpu_destroy_buffer(_, buffer) {
      submit();
      objects.get(buffer).destroy();
      objects.delete(buffer);
    },
    ey_wgpu_write(_, target, data) {
      const { buffer, offset, size } = windowAt(target);
      submit();
      device.queue.writeBuffer(buffer, offset, runtime.bytes(data, size));
    },
    ey_wgpu_copy(_, source, target) {
      const [from, to] = [source, target].map(windowAt);
      commands().copyBufferToBuffer(from.buffer, from.offset, to.buffer, to.offset, to.size);
    },
    ey_wgpu_read: read,
    ey_wgpu_create_pipeline: createPipeline,
    ey_wgpu_release_pipeline: (pipeline) => objects.delete(pipeline),
    ey_wgpu_create_group(_, pipeline, windows, length) {
      const entries = Array.from({ length }, (_, binding) => ({
        binding,
        resource: windowAt(windows + WINDOW_BYTES * binding),
      }));
      return keep(
        device.createBindGroup({ layout: objects.get(pipeline).getBindGroupLayout(0), entries }),
      );
    },
    ey_wgpu_release_group: (group) => objects.delete(group),
    ey_wgpu_dispatch(_, pipeline, group, width, height) {
      pass ??= commands().beginComputePass();
      pass.setPipeline(objects.get(pipeline));
      pass.setBindGroup(0, objects.get(group));
      pass.dispatchWorkgroups(width, height);
    },
    ey_wgpu_submit: submit,
    // A page has no profiler, so nothing is timed.
    ey_wgpu_start_timer() {},
    ey_wgpu_stop_timer: () => 0,
  };
  return imports;
}
