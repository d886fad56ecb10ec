// Arrays, sizes and files

/** The typed array that holds each data type. A bfloat16 is its bits, and without Float16Array so is a float16. */
export const arrayTypes = @@array_types;

export async function fetchWeights() {
  return readFile(weightsUrl);
}

function checkWeightsLength(length) {
  if (length !== weightsLength) {
    throw new TypeError(`the weights have ${length} bytes, but this model's have ${weightsLength}`);
  }
}

function checkSizes(sizes, {mayLackSome = false} = {}) {
  for (const name of Object.keys(sizes)) {
    if (!Object.hasOwn(dimensions, name)) {
      throw new TypeError(`there is no dimension "${name}"; the names are ${Object.keys(dimensions).join(", ") || "none"}`);
    }
  }
  for (const [name, {min, max}] of Object.entries(dimensions)) {
    if (mayLackSome && !Object.hasOwn(sizes, name)) continue;
    if (!Number.isInteger(sizes[name]) || sizes[name] < min || sizes[name] > max) {
      throw new TypeError(`the dimension "${name}" is ${sizes[name]}, but must be an integer from ${min} to ${max}`);
    }
  }
}

function checkNames(feeds, names) {
  for (const name of Object.keys(feeds)) {
    if (!names.includes(name)) throw new TypeError(`there is no input "${name}"`);
  }
}

function checkArray(name, given, dataType, length) {
  const isTyped = given instanceof arrayTypes[dataType] || (dataType === "float16" && given instanceof Uint16Array);
  if (!isTyped || (length !== undefined && given.length !== length)) {
    const elements = length === undefined ? "" : ` of ${length} elements`;
    throw new TypeError(`input "${name}" must be a ${arrayTypes[dataType].name}${elements}`);
  }
}

function product(lengths) {
  return lengths.reduce((a, b) => a * b, 1);
}

function floorDivide(a, b) {
  return b === 0 ? 0 : Math.floor(a / b);
}

function broadcast(...lengths) {
  return lengths.find((length) => length !== 1) ?? 1;
}

function ofNode(name) {
  return import(/* webpackIgnore: true */ /* @vite-ignore */ "node:" + name);
}

async function fetched(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: ${response.status} ${response.statusText}`);
  return response;
}

async function readFile(url) {
  if (url.protocol !== "file:") return (await fetched(url)).arrayBuffer();
  const {buffer, byteOffset, byteLength} = await (await ofNode("fs/promises")).readFile(url);
  return byteLength === buffer.byteLength ? buffer : buffer.slice(byteOffset, byteOffset + byteLength);
}
