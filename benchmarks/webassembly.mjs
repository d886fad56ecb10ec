// Times one workload for webassembly.py: JSON in, JSON out.

import {readFileSync, readdirSync} from "node:fs";
import {createRequire} from "node:module";
import {dirname, join} from "node:path";
import {json} from "node:stream/consumers";
import {setTimeout} from "node:timers/promises";

const WARM_UP_MS = 400; // V8 optimises a function only after it has run for a while.
const PEER = "onnxruntime-web";

const {peer, onnx, module, calls, rounds, seconds} = await json(process.stdin);
const {arrayTypes, instructionSets, load} = await import(module);

async function loadPeer() {
  const ort = createRequire(join(peer, "script.js"))(PEER);
  ort.env.wasm.numThreads = 1;
  const beside = readdirSync(dirname(onnx)).filter((name) => name.endsWith("data"));
  const externalData = beside.map((path) => ({path, data: readFileSync(join(dirname(onnx), path))}));
  const session = await ort.InferenceSession.create(readFileSync(onnx), {externalData, logSeverityLevel: 3});
  return {
    tensor: (type, shape, array) => new ort.Tensor(type, array, shape),
    run: (feeds) => session.run(feeds),
    elements: (tensor) => tensor.data,
  };
}

async function loadOurs(instructionSet) {
  const {run} = await load({threads: 1, instructionSet});
  return {tensor: (type, shape, array) => Object.assign(array, {shape}), run, elements: (array) => array};
}

function prepared(engine) {
  const tensor = ([type, shape, hex]) => {
    return engine.tensor(type, shape, new arrayTypes[type](new Uint8Array(Buffer.from(hex, "hex")).buffer));
  };
  const feeds = calls.map((call) => Object.fromEntries(Object.entries(call).map(([name, x]) => [name, tensor(x)])));
  return {...engine, feeds, times: []};
}

async function job(engine, deadline = Infinity) {
  let outputs = {};
  for (const feeds of engine.feeds) {
    const presents = Object.entries(outputs).filter(([name]) => name.startsWith("present"));
    const caches = presents.map(([name, tensor]) => [name.replace("present", "past_key_values"), tensor]);
    outputs = await engine.run({...feeds, ...Object.fromEntries(caches)});
    if (performance.now() > deadline) break;
  }
  return outputs;
}

const engines = {[PEER]: prepared(await loadPeer())};
for (const name of instructionSets) engines[name] = prepared(await loadOurs(name));

for (const engine of Object.values(engines)) {
  for (const end = performance.now() + WARM_UP_MS; performance.now() < end; await setTimeout(1)) await job(engine, end);
}
for (let round = 0; round < rounds; round++) {
  for (const engine of Object.values(engines)) {
    for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
      const start = performance.now();
      engine.outputs = await job(engine);
      engine.times.push(performance.now() - start);
    }
  }
}

function figures({times, outputs, elements}) {
  const [name, wanted] = Object.entries(engines[PEER].outputs)[0];
  const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, Math.abs(number)), 0);
  const given = elements(outputs[name]);
  return {
    ms: times.sort((a, b) => a - b)[(times.length - 1) >> 1],
    error: largest(wanted.data.map((number, at) => number - given[at])) / largest(wanted.data),
  };
}

console.log(JSON.stringify(Object.fromEntries(Object.entries(engines).map(([name, engine]) => [name, figures(engine)]))));
