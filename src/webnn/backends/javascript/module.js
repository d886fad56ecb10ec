// A model as WebNN calls.
//
//   import {load} from "./this-file.js";
//   const model = await load({sizes});         // a number for each of `dimensions`
//   const outputs = await model.run(inputs);   // typed arrays, by name
//
// `build` adds the model to a builder of your own.
//
// Weights: @@weights_receipt.
// Page: @@page_receipt.@@fallback_receipts

/** The named dimensions, and the sizes that each may have. */
export const dimensions = @@dimensions;

export const metadata = @@metadata;

/** If there are any, the output named `status` is 0, or k where `checks[k - 1]` failed. */
export const checks = @@checks;
export const status = @@status;

const weightsUrl = new URL(@@weights_url, import.meta.url);
const weightsLength = @@weights_length;
const unreadInputs = @@unread;
const importFallback = @@fallback;

/** The data type and shape of each input and output. */
export function describe(sizes = {}) {
  checkSizes(sizes);
  return {
    inputs: @@inputs,
    outputs: @@outputs,
  };
}

/** Makes the model's calls, and gives the operands for `builder.build`. `weights` is an ArrayBuffer. */
export function build(builder, weights, sizes = {}) {
  checkSizes(sizes);
  checkWeightsLength(weights.byteLength);
@@statements
}

/**
 * Compiles the model for these sizes. By default it makes a context and fetches the weights beside this file.
 * If the module carries WebAssembly, that runs where WebNN is missing. The result's `backend` says which does.
 */
export async function load({sizes = {}, context, weights, backend, threads} = {}) {
  const {inputs, outputs} = describe(sizes);
  const backends = importFallback ? ["webnn", "wasm"] : ["webnn"];
  if (backend !== undefined && !backends.includes(backend)) {
    throw new TypeError(`this module has no backend "${backend}"; it has ${backends.join(" and ")}`);
  }
  const isResult = ([name]) => name !== status;
  const described = {inputs, outputs: Object.fromEntries(Object.entries(outputs).filter(isResult))};
  try {
    if (backend !== "wasm") context ??= await createContext();
  } catch (error) {
    if (backend === "webnn" || !importFallback) throw error;
    backend = "wasm";
  }
  if (backend === "wasm") return {...(await loadFallback(inputs, {sizes, threads})), ...described};
  const builder = new MLGraphBuilder(context);
  const graph = await builder.build(build(builder, weights ?? (await fetchWeights()), sizes));
  const sources = await mapped(inputs, (type) => context.createTensor({...type, writable: true}));
  const targets = await mapped(outputs, (type) => context.createTensor({...type, readable: true}));

  async function run(feeds) {
    checkFeeds(feeds, inputs);
    for (const [name, tensor] of Object.entries(sources)) context.writeTensor(tensor, feeds[name]);
    context.dispatch(graph, sources, targets);
    const results = await mapped(outputs, async ({dataType}, name) => {
      return new arrayTypes[dataType](await context.readTensor(targets[name]));
    });
    if (checks.length && results[status][0]) throw new RangeError(checks[results[status][0] - 1]);
    return Object.fromEntries(Object.entries(results).filter(isResult));
  }

  function destroy() {
    for (const resource of [graph, ...Object.values(sources), ...Object.values(targets)]) resource.destroy();
  }

  return {backend: "webnn", ...described, run, destroy};
}

async function createContext() {
  if (!globalThis.navigator?.ml) {
    throw new Error("this browser does not offer WebNN here; it needs https or localhost, and perhaps a flag");
  }
  return navigator.ml.createContext();
}

async function loadFallback(inputs, options) {
  const {backend, instructionSet, threads, inputs: needed, run, destroy} = await (await importFallback()).load(options);
  const zeros = await mapped(needed, ({dataType, shape}, name) => {
    return unreadInputs.includes(name) ? new arrayTypes[dataType](product(shape)) : undefined;
  });

  async function runChecked(feeds) {
    checkFeeds(feeds, inputs);
    // A view leaves behind any `shape` that an array brought from an earlier run.
    return run(Object.fromEntries(Object.entries(zeros).map(([name, array]) => [name, array ?? feeds[name].subarray()])));
  }

  return {backend, instructionSet, threads, run: runChecked, destroy};
}

async function mapped(object, transform) {
  const entries = Object.entries(object).map(async ([name, value]) => [name, await transform(value, name)]);
  return Object.fromEntries(await Promise.all(entries));
}

function checkFeeds(feeds, inputs) {
  checkNames(feeds, [...Object.keys(inputs), ...unreadInputs]);
  for (const [name, {dataType, shape}] of Object.entries(inputs)) checkArray(name, feeds[name], dataType, product(shape));
}

function requireZero(difference, parts, shown) {
  if (difference !== 0) throw new TypeError(String.raw({raw: parts}, ...shown));
}

function integers(builder, shape, values) {
  return builder.constant({dataType: "int64", shape}, BigInt64Array.from(values, BigInt));
}

function counting(builder, length) {
  return integers(builder, [length], Array(length).keys());
}

@@common
