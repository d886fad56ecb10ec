// A model as WebNN calls.
//
//   import {load} from "./this-file.js";
//   const model = await load({sizes});         // a number for each of `dimensions`
//   const outputs = await model.run(inputs);   // typed arrays, by name
//
// `build` adds the model to a builder of your own.
//
// Weights: @@weights_receipt.
// Page: @@page_receipt.

/** The named dimensions, and the sizes that each may have. */
export const dimensions = @@dimensions;

export const metadata = @@metadata;

/** If there are any, the output named `status` is 0, or k where `checks[k - 1]` failed. */
export const checks = @@checks;
export const status = @@status;

const weightsUrl = new URL(@@weights_url, import.meta.url);
const weightsLength = @@weights_length;
const unreadInputs = @@unread;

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
  if (weights.byteLength !== weightsLength) {
    throw new TypeError(`the weights have ${weights.byteLength} bytes, but this model's have ${weightsLength}`);
  }
@@statements
}

export async function fetchWeights() {
  const response = await fetch(weightsUrl);
  if (!response.ok) throw new Error(`cannot fetch ${weightsUrl}: ${response.status} ${response.statusText}`);
  return response.arrayBuffer();
}

/** The typed array that holds each data type. Without Float16Array, a float16 is its bits. */
export const arrayTypes = {
  float32: Float32Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int8: Int8Array,
  uint8: Uint8Array,
};

/** Compiles the model for these sizes. By default it makes a context and fetches the weights beside this file. */
export async function load({sizes = {}, context, weights} = {}) {
  const {inputs, outputs} = describe(sizes);
  if (!context && !globalThis.navigator?.ml) {
    throw new Error("this browser does not offer WebNN here; it needs https or localhost, and perhaps a flag");
  }
  context ??= await navigator.ml.createContext();
  const builder = new MLGraphBuilder(context);
  const graph = await builder.build(build(builder, weights ?? (await fetchWeights()), sizes));
  const sources = await mapped(inputs, (type) => context.createTensor({...type, writable: true}));
  const targets = await mapped(outputs, (type) => context.createTensor({...type, readable: true}));
  const isResult = ([name]) => name !== status;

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

  return {inputs, outputs: Object.fromEntries(Object.entries(outputs).filter(isResult)), run, destroy};
}

async function mapped(object, transform) {
  const entries = Object.entries(object).map(async ([name, value]) => [name, await transform(value, name)]);
  return Object.fromEntries(await Promise.all(entries));
}

function checkSizes(sizes) {
  for (const name of Object.keys(sizes)) {
    if (!Object.hasOwn(dimensions, name)) {
      throw new TypeError(`there is no dimension "${name}"; the names are ${Object.keys(dimensions).join(", ") || "none"}`);
    }
  }
  for (const [name, {min, max}] of Object.entries(dimensions)) {
    if (!Number.isInteger(sizes[name]) || sizes[name] < min || sizes[name] > max) {
      throw new TypeError(`the dimension "${name}" is ${sizes[name]}, but must be an integer from ${min} to ${max}`);
    }
  }
}

function checkFeeds(feeds, inputs) {
  for (const name of Object.keys(feeds)) {
    if (!Object.hasOwn(inputs, name) && !unreadInputs.includes(name)) throw new TypeError(`there is no input "${name}"`);
  }
  for (const [name, {dataType, shape}] of Object.entries(inputs)) {
    const [given, length] = [feeds[name], shape.reduce((a, b) => a * b, 1)];
    const isTyped = given instanceof arrayTypes[dataType] || (dataType === "float16" && given instanceof Uint16Array);
    if (!isTyped || given.length !== length) {
      throw new TypeError(`input "${name}" must be a ${arrayTypes[dataType].name} of ${length} elements`);
    }
  }
}

function requireZero(difference, parts, shown) {
  if (difference !== 0) throw new TypeError(String.raw({raw: parts}, ...shown));
}

function floorDivide(a, b) {
  return b === 0 ? 0 : Math.floor(a / b);
}

function broadcast(...lengths) {
  return lengths.find((length) => length !== 1) ?? 1;
}

function integers(builder, shape, values) {
  return builder.constant({dataType: "int64", shape}, BigInt64Array.from(values, BigInt));
}

function counting(builder, length) {
  return integers(builder, [length], Array(length).keys());
}
