// Runs compiled models for `webassembly.py`: a line of JSON in, and one out. Tensors travel as files.

import {readFileSync, writeFileSync} from "node:fs";
import {createInterface} from "node:readline";

let current;

async function answer({url, options, folder, feeds}) {
  const {arrayTypes, load} = await import(url);
  const key = JSON.stringify([url, options]);
  if (current?.key !== key) {
    current?.model.destroy();
    current = undefined;
    current = {key, model: await load(options)};
  }
  const arrays = feeds.map(([name, dataType, shape], number) => {
    const array = new arrayTypes[dataType](new Uint8Array(readFileSync(`${folder}/${number}`)).buffer);
    return [name, Object.assign(array, {shape})];
  });
  const results = Object.entries(await current.model.run(Object.fromEntries(arrays))).map(([name, array], number) => {
    writeFileSync(`${folder}/${number}`, array);
    return [name, current.model.outputs[name].dataType, array.shape];
  });
  return {results};
}

for await (const line of createInterface({input: process.stdin})) {
  console.log(JSON.stringify(await answer(JSON.parse(line)).catch(({name, message}) => ({error: name, message}))));
}
