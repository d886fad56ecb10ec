// Runs WebNN's web-platform tests on a WebNN that only takes notes, and prints their cases as JSON.
// convert_wpt.py starts it, and gives it a job on standard input.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const job = JSON.parse(readFileSync(0, "utf8"));
const LIST_RESULTS = ["split", "gru", "lstm", "lstmCell"];

const snakeCase = (name) => name.replace("NaN", "Nan").replace(/(?<=[a-z0-9])(?=[A-Z])/g, "_").toLowerCase();
const isObject = (value) => typeof value === "object" && value !== null;
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, change(v, k)]));

function inCamelCase(object) {
  if (!isObject(object) || Array.isArray(object)) return object;
  return new Proxy(object, { get: (_, key) => inCamelCase(object[snakeCase(key)]) });
}

// The tests use two things that older versions of Node lack.
Set.prototype.difference ??= function (other) {
  return new Set([...this].filter((item) => !other.has(item)));
};
globalThis.Float16Array ??= class Float16Array extends Uint16Array {
  static from = (values) => Array.from(values);
};

// Python has no shared buffers, so the tests that look for them should find none.
delete globalThis.SharedArrayBuffer;

// Values, as JSON

function element(value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  if (Object.is(value, -0)) return "-0.0";
  return Number.isFinite(value) ? value : String(value);
}

function tensor(data, { shape, dataType }) {
  // A Number beyond 2^53 prints with other digits than it has.
  const exact = (value) => element(dataType.endsWith("int64") ? BigInt(value) : value);
  return { data: isObject(data) ? Array.from(data, exact) : exact(data), shape, dataType };
}

/** A browser drops the fraction of a size. */
const described = ({ dataType, shape }) => ({ dataType, shape: shape.map(Math.trunc) });

/** `marker` gives what stands for an operand, and undefined for anything else. */
function encode(value, marker) {
  const marked = marker(value);
  if (marked) return marked;
  if (typeof value === "bigint") return { $bigint: String(value) };
  if (typeof value === "number" && typeof element(value) === "string") return { $float: element(value) };
  if (Array.isArray(value)) return value.map((item) => encode(item, marker));
  if (value?.byteLength !== undefined) {
    return { $buffer: { view: ArrayBuffer.isView(value) ? value.constructor.name : null, byteLength: value.byteLength } };
  }
  if (value?.shape) return described(value);
  return isObject(value) ? mapValues(value, (item) => encode(item, marker)) : value;
}

function parametersOf({ operator, values }) {
  if (operator === "input") return ["name", "descriptor"];
  if (operator === "constant") return typeof values[0] === "string" ? ["dataType", "value"] : ["descriptor", "buffer"];
  return [...job.parameters[snakeCase(operator)], "options"];
}

function argumentsOf(call, marker) {
  const names = parametersOf(call);
  const given = call.values.slice(0, names.length);
  return given.flatMap((value, at) => (value === undefined ? [] : [{ [names[at]]: encode(value, marker) }]));
}

// A WebNN that takes notes

/** What only a real builder would know. The test says what it should be, by comparing it with something. */
class Unknown {
  constructor(learn) {
    this.learn = learn;
  }
}

class Operand {
  constructor(call, position = 0) {
    Object.assign(this, { call, position });
  }
  #property(key) {
    return new Unknown((value) => ((this.call.outputs[this.position] ??= {})[key] = value));
  }
  get dataType() {
    return this.#property("dataType");
  }
  get shape() {
    return this.#property("shape");
  }
}

function operandList(call) {
  let length = new Unknown((value) => (length = value));
  return new Proxy([], { get: (_, key) => (key === "length" ? length : new Operand(call, Number(key))) });
}

/** The globals of one test file. `notes` gains its tests, and the calls and results of the one that is running. */
function environment(notes, search) {
  function MLGraphBuilder() {
    const record = (operator, ...values) => {
      const call = { builder, operator, values, outputs: [] };
      notes.calls.push(call);
      return LIST_RESULTS.includes(operator) ? operandList(call) : new Operand(call);
    };
    const builder = new Proxy({}, { get: (_, name) => (name === "build" ? (outputs) => outputs : record.bind(null, name)) });
    return builder;
  }
  const context = {
    opSupportLimits: () => inCamelCase(job.limits),
    createTensor: ({ dataType, shape }) => ({ dataType, shape }),
    writeTensor: (target, data) => (target.data = data),
    dispatch: (graph, inputs, outputs) => (notes.run = { graph, inputs, outputs }),
    readTensor(source) {
      notes.lastRead = source;
      return new ArrayBuffer(0);
    },
  };
  function compare(actual, expected) {
    if (actual instanceof Unknown) actual.learn(expected);
    else if (notes.lastRead) notes.lastRead.data = expected;
  }
  function fails(attempt, messageContains) {
    attempt();
    notes.calls.at(-1).error = { error: "TypeError", messageContains };
  }
  const ignore = () => {};
  const location = { search };
  return {
    MLGraphBuilder,
    navigator: { ml: { createContext: () => context } },
    location,
    window: { location },
    test: ignore,
    assert_false: ignore,
    assert_implements: ignore,
    assert_equals: compare,
    assert_array_equals: compare,
    assert_throws_js: (_, attempt) => fails(attempt),
    assert_throws_with_label: (attempt, pattern) => fails(attempt, pattern.source.replaceAll("\\", "")),
    promise_setup: (setup) => notes.setups.push(setup),
    promise_test: (body, name) => notes.tests.push({ body, name }),
    webnn_conformance_test: (tests, _, tolerance) => notes.tables.push({ tests, tolerance }),
  };
}

/** Two of the globals are also defined by the tests' own helpers, so those are put back before the tests run. */
function evaluate(path, source, globals) {
  const helpers = [...source.matchAll(/META: script=(\S+)/g)].map(([, name]) => readFileSync(join(dirname(path), name)));
  const restore = "({ assert_throws_with_label, webnn_conformance_test } = this)";
  new Function(...Object.keys(globals), `;${helpers.join("\n")}\n;${restore};{${source}\n}`).call(globals, ...Object.values(globals));
}

// Cases

/** A conformance test that is written as data. Its tolerance may depend on the shapes of intermediate operands. */
function tabulatedCase({ name, graph }, toleranceOf, shapes) {
  const names = new Set([...Object.keys(graph.inputs), ...graph.operators.flatMap((operator) => operator.outputs)]);
  const marker = (value) => (names.has(value) ? { $operand: value } : undefined);
  const tolerance = shapes && toleranceOf(graph, mapValues(shapes, (shape) => ({ shape })));
  return {
    name,
    inputs: mapValues(graph.inputs, (input) => ({ ...tensor(input.data, input.descriptor), constant: !!input.constant })),
    operators: graph.operators.map((operator) => ({
      name: operator.name,
      arguments: argumentsOf({ operator: operator.name, values: operator.arguments.flatMap(Object.values) }, marker),
      outputs: operator.outputs,
    })),
    expectedOutputs: mapValues(graph.expectedOutputs, (output) => tensor(output.data, output.descriptor)),
    // No number, as for some integer types, demands equality.
    tolerance: tolerance && { metric: tolerance.metricType, value: tolerance.value || 0 },
  };
}

/** A conformance test that is written as code, and so compares exactly. */
function dispatchedCase(name, { calls, run }) {
  const nameOf = (call) => {
    if (call.operator === "input") return call.values[0];
    return Object.keys(run.graph).find((output) => run.graph[output].call === call) ?? `t${calls.indexOf(call)}`;
  };
  const marker = (value) => (value instanceof Operand ? { $operand: nameOf(value.call) } : undefined);
  const inputs = {};
  const operators = [];
  for (const call of calls) {
    const [first, second] = call.values;
    if (call.operator === "input") {
      inputs[first] = { ...tensor(run.inputs[first].data, second), constant: false };
    } else if (call.operator !== "constant") {
      operators.push({ name: call.operator, arguments: argumentsOf(call, marker), outputs: nameOf(call) });
    } else if (typeof first === "string") {
      inputs[nameOf(call)] = { ...tensor([second], { dataType: first, shape: [] }), constant: true, scalar: true };
    } else {
      inputs[nameOf(call)] = { ...tensor(second, first), constant: true };
    }
  }
  const expectedOutputs = mapValues(run.outputs, (output) => tensor(output.data, output));
  return { name, inputs, operators, expectedOutputs, tolerance: { metric: "ULP", value: 0 } };
}

/** The calls about which a validation test asserts something. */
function validationCase(name, { calls }) {
  function recorded(call) {
    const marker = (value) => {
      if (!(value instanceof Operand)) return undefined;
      const descriptor = value.call.values[value.call.operator === "input" ? 1 : 0];
      return { $input: { ...described(descriptor), otherBuilder: value.call.builder !== call.builder || undefined } };
    };
    const encoded = argumentsOf(call, marker);
    const tags = JSON.stringify(encoded).includes('"$bigint"') ? ["bigint"] : undefined;
    return { operator: call.operator, arguments: encoded, expected: call.error ?? { outputs: call.outputs }, tags };
  }
  return { name, calls: calls.filter((call) => call.error || call.outputs.length).map(recorded) };
}

async function casesOf(path, shapes) {
  const notes = { setups: [], tests: [], tables: [] };
  const source = readFileSync(path, "utf8");
  for (const [, search] of source.matchAll(/META: variant=(\S*cpu\S*)/g)) {
    evaluate(path, source, environment(notes, search));
  }
  for (const setup of notes.setups) await setup();
  const cases = [];
  for (const { tests, tolerance } of notes.tables) {
    for (const test of tests) cases.push(tabulatedCase(test, tolerance, shapes?.[cases.length]));
  }
  for (const { body, name } of notes.tests) {
    Object.assign(notes, { calls: [], run: undefined, lastRead: undefined });
    await body();
    cases.push(notes.run ? dispatchedCase(name, notes) : validationCase(name, notes));
  }
  return cases.filter((each) => each.calls?.length !== 0);
}

const results = {};
for (const [name, path] of Object.entries(job.files)) results[name] = await casesOf(path, job.shapes[name]);
process.stdout.write(JSON.stringify(results));
