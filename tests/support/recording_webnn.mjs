// WebNN for Node. It records the builder's calls, and at each dispatch has the parent process replay them.

import {readFile} from "node:fs/promises";
import {createInterface} from "node:readline";
import {decode, encode, runModule} from "./run_module.mjs";

const lines = createInterface({input: process.stdin})[Symbol.asyncIterator]();
const receive = async () => JSON.parse((await lines.next()).value);
const send = (message) => process.stdout.write(JSON.stringify(message, marked) + "\n");

function marked(key, value) {
  if (typeof value === "bigint") return {$bigint: String(value)};
  if (Object.is(value, -0)) return {$float: "-0"};
  if (typeof value === "number" && !Number.isFinite(value)) return {$float: String(value)};
  if (ArrayBuffer.isView(value)) return {$bytes: encode(value)};
  return value === undefined || value === null ? {$missing: key} : value;
}

// A call's result is an operand, and also iterates over the operands of a call that gives several.
const result = (call) => ({
  $operand: [call],
  *[Symbol.iterator]() {
    for (let index = 0; ; index++) yield {$operand: [call, index]};
  },
});

globalThis.MLGraphBuilder = function () {
  const calls = [];
  const build = async (outputs) => ({calls, outputs: Object.entries(outputs), destroy() {}});
  return new Proxy({}, {get: (_, method) => (method === "build" ? build : (...given) => result(calls.push([method, given]) - 1))});
};

const context = {
  createTensor: async (descriptor) => ({descriptor, destroy() {}}),
  writeTensor: (tensor, data) => void (tensor.data = encode(data)),
  readTensor: async (tensor) => decode(await tensor.data),
  dispatch(graph, inputs, outputs) {
    send({graph, inputs: Object.entries(inputs), outputs: Object.entries(outputs)});
    const reply = receive();
    Object.values(outputs).forEach((tensor, position) => (tensor.data = reply.then((data) => data[position])));
  },
};

Object.defineProperty(globalThis, "navigator", {value: {ml: {createContext: async () => context}}});
globalThis.fetch = async (url) => new Response(await readFile(url));

send(await runModule(await receive()));
process.stdin.destroy();
