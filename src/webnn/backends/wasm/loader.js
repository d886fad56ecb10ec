// A model as WebAssembly, for Node and for browsers.
//
//   import {load} from "./this-file.mjs";
//   const model = await load({threads: 2});
//   const outputs = await model.run(inputs, sizes);   // typed arrays, by name; a number for each of `dimensions`

/** The named dimensions, and the sizes that each may have. */
export const dimensions = @@dimensions;

export const metadata = @@metadata;

/** Those that the code was compiled for, best first. */
export const instructionSets = @@instruction_sets;

// A bad index is an error of `run`, so no output is needed to report one.
export const checks = [];
export const status = undefined;

const codeUrl = new URL(@@code_url, import.meta.url);
const codeIdentity = @@code_identity;
const weightsUrl = new URL(@@weights_url, import.meta.url);
const weightsLength = @@weights_length;
const ports = {
  inputs: @@inputs,
  outputs: @@outputs,
};
const unreadInputs = @@unread;

const {PAGE_BYTES, FIRST_PAGES, MOST_PAGES, STACK_BYTES, TENSOR_WORDS, MOST_AXES, MOST_THREADS} = @@constants;
const TYPE_CODES = @@type_codes;
const ERRORS = @@errors;
const MOST_DEFAULT_THREADS = 8;

/** The data type and shape of each input and output. A size that `sizes` does not settle is given as text. */
export function describe(sizes = {}) {
  checkSizes(sizes, {mayLackSome: true});
  const typeOf = ({name, dataType, axes}) => [name, {dataType, shape: axes?.map((axis) => sizeOf(axis, sizes))}];
  return {inputs: Object.fromEntries(ports.inputs.map(typeOf)), outputs: Object.fromEntries(ports.outputs.map(typeOf))};
}

/** By default it reads the code and the weights from beside this file. `sizes` holds for runs that give no others. */
export async function load(options = {}) {
  if (Object(options) !== options) throw new TypeError("load takes an object of options, such as {threads: 2}");
  const {sizes: usualSizes = {}, threads, instructionSet, weights, code, ...others} = options;
  const unknown = Object.keys(others).find((name) => others[name] !== undefined);
  if (unknown) {
    throw new TypeError(`there is no option "${unknown}"; the options are sizes, threads, instructionSet, weights and code`);
  }
  const {inputs, outputs} = describe(usualSizes);
  if (threads !== undefined && !(Number.isInteger(threads) && threads >= 1 && threads <= MOST_THREADS)) {
    throw new TypeError(`threads is ${threads}, but must be an integer from 1 to ${MOST_THREADS}`);
  }
  if (instructionSet !== undefined && !instructionSets.includes(instructionSet)) {
    throw new TypeError(`there is no instruction set "${instructionSet}"; the names are ${instructionSets.join(", ")}`);
  }
  for (const [option, data] of Object.entries({weights, code})) {
    if (data !== undefined && data?.byteLength === undefined) {
      throw new TypeError(`${option} must be the file's contents, as an ArrayBuffer or a typed array`);
    }
  }
  const choices = instructionSet ? [instructionSet] : instructionSets;
  const machine = await startMachine(code ?? (await readFile(codeUrl)), choices);
  const {instructionSet: chosen, workers} = machine;
  let session;
  try {
    const starting = machine.startWorkers((threads ?? (await usualThreads())) - 1);
    const weightsAt = await placeWeights(machine.heap, weights).finally(() => starting);
    session = new Session(machine, weightsAt);
  } catch (error) {
    endAll(workers);
    throw error;
  }
  abandoned.register(session, workers);

  function open() {
    if (!session) throw new TypeError("the model has been destroyed");
    return session;
  }

  const states = new WeakMap();
  const destroyState = (address) => session?.machine.call("destroy_state", address);
  const abandonedStates = new FinalizationRegistry(destroyState);

  function addressOf(state) {
    if (!states.has(state)) throw new TypeError("the state has been destroyed, or belongs to another model");
    return states.get(state);
  }

  function stateAt(address) {
    const state = {
      copy: () => stateAt(open().machine.make("copy_state", addressOf(state))),
      destroy() {
        if (abandonedStates.unregister(state)) destroyState(states.get(state));
        states.delete(state);
      },
    };
    states.set(state, address);
    abandonedStates.register(state, address, state);
    return state;
  }

  async function run(feeds, sizes = {}, {state, ...others} = {}) {
    // A state that is passed bare, or misspelled, must not become a run without one.
    if (Object.keys(others).length) throw new TypeError("the third argument of run must be {state}, and no more");
    checkSizes(sizes, {mayLackSome: true});
    return open().run(feeds, shapesOf(feeds, {...usualSizes, ...sizes}), state === undefined ? 0 : addressOf(state));
  }

  function destroy() {
    endAll(workers);
    session = undefined;
  }

  const newState = () => stateAt(open().machine.make("create_state", session.model));
  return {backend: "wasm", instructionSet: chosen, threads: workers.length + 1, inputs, outputs, run, newState, destroy};
}

// Shapes

function named(text) {
  return {text, isName: true, names: [text], size: (sizes) => sizes[text]};
}

function sizeOf(axis, sizes) {
  if (typeof axis === "number") return axis;
  return axis.names.every((name) => Object.hasOwn(sizes, name)) ? axis.size(sizes) : axis.text;
}

/** The shape of each feed, from its own `shape`, from `given`, or from its length if only one size is in doubt. */
function shapesOf(feeds, given) {
  checkNames(feeds, [...ports.inputs.map(({name}) => name), ...unreadInputs]);
  const fed = ports.inputs.filter(({name}) => Object.hasOwn(feeds, name) && feeds[name] !== undefined);
  const sizes = Object.assign(Object.create(null), given);
  const isOpenName = (axis) => axis.isName && !(axis.text in sizes);
  const shapeOf = ({name, axes}) => feeds[name].shape ?? axes?.map((axis) => sizeOf(axis, sizes));
  for (const {name, dataType, axes} of fed) {
    checkArray(name, feeds[name], dataType);
    const {shape} = feeds[name];
    if (shape === undefined) continue;
    if (!Array.isArray(shape) || shape.length > MOST_AXES || !shape.every((n) => Number.isSafeInteger(n) && n >= 0)) {
      throw new TypeError(`the shape of input "${name}" must be an array of up to ${MOST_AXES} sizes`);
    }
    for (const [at, axis] of shape.length === axes?.length ? axes.entries() : []) {
      if (isOpenName(axis)) sizes[axis.text] = shape[at];
    }
  }
  const inDoubt = (port) => shapeOf(port)?.filter((size) => typeof size === "string") ?? [];
  const others = (port) => product(shapeOf(port).filter((size) => typeof size === "number"));
  const settles = (port) => inDoubt(port).length === 1 && port.axes.some(isOpenName) && others(port) > 0;
  for (let port; (port = fed.find(settles)); ) {
    sizes[inDoubt(port)[0]] = Math.ceil(feeds[port.name].length / others(port));
  }
  return new Map(fed.map((port) => {
    if (!shapeOf(port)) throw new TypeError(`the rank of input "${port.name}" varies, so its array needs a shape`);
    if (inDoubt(port).length) {
      const names = inDoubt(port).map((text) => `"${text}"`).join(" and ");
      throw new TypeError(`the length of input "${port.name}" does not settle ${names}; pass sizes to run`);
    }
    checkArray(port.name, feeds[port.name], port.dataType, product(shapeOf(port)));
    return [port.name, shapeOf(port)];
  }));
}

// Runs

class Session {
  constructor(machine, weights) {
    this.machine = machine;
    this.model = machine.make("create_from_memory", weights, weightsLength, machine.workers.length + 1);
    this.tensors = machine.heap.demand(8 * TENSOR_WORDS * (ports.inputs.length + ports.outputs.length));
  }

  /** The words of an input or an output: its address, data type, rank and shape. */
  tensor(number) {
    return this.machine.heap.view(BigInt64Array, this.tensors + 8 * TENSOR_WORDS * number, TENSOR_WORDS);
  }

  run(feeds, shapes, state) {
    const {machine, model, tensors} = this;
    const outputs = tensors + 8 * TENSOR_WORDS * ports.inputs.length;
    const blocks = [];
    try {
      for (const [number, {name, dataType}] of ports.inputs.entries()) {
        this.tensor(number).fill(0n);
        if (!shapes.has(name)) continue;
        const [address, shape] = [machine.heap.place(feeds[name]), shapes.get(name)];
        blocks.push(address);
        this.tensor(number).set([address, TYPE_CODES[dataType], shape.length, ...shape].map(BigInt));
      }
      machine.check("run", model, state, tensors, outputs);
      try {
        return Object.fromEntries(ports.outputs.flatMap((port, number) => this.result(port, ports.inputs.length + number)));
      } finally {
        machine.call("release", model, outputs, ports.outputs.length);
      }
    } finally {
      for (const address of blocks) machine.heap.free(address);
    }
  }

  /** A list of one entry, or of none if a state holds this output. */
  result({name, dataType}, number) {
    const [address, type, rank, ...sizes] = Array.from(this.tensor(number), Number);
    if (!type) return [];
    const shape = sizes.slice(0, rank);
    let array = this.machine.heap.view(arrayTypes[dataType], address, product(shape)).slice();
    if (dataType === "int4") array = array.map((bits) => (bits << 28) >> 28);
    return [[name, Object.defineProperty(array, "shape", {value: shape})]];
  }
}

function bytesOf(data) {
  return ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength) : new Uint8Array(data);
}

/** Files go straight into the model's memory, so that they are never held twice. */
async function placeWeights(heap, weights) {
  const address = heap.demand(weightsLength);
  let length = 0;
  for await (const piece of weights ? [bytesOf(weights)] : piecesOf(weightsUrl)) {
    if (length + piece.length <= weightsLength) heap.view(Uint8Array, address + length, piece.length).set(piece);
    length += piece.length;
  }
  checkWeightsLength(length);
  return address;
}

@@machine
@@common
