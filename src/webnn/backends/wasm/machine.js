// The engine

/** Instantiates the first of `choices` that this engine runs rightly. */
async function startMachine(code, choices) {
  const file = await WebAssembly.compile(code).catch((cause) => {
    throw new Error(`the model's code is damaged, or this engine lacks ${instructionSets.at(-1)}: ${cause.message}`, {cause});
  });
  if (!WebAssembly.Module.customSections(file, codeIdentity).length) {
    throw new Error(`the code belongs to another model than ${import.meta.url}`);
  }
  for (const name of choices) {
    const [section] = WebAssembly.Module.customSections(file, name);
    if (section && !WebAssembly.validate(section)) continue;
    const machine = new Machine(section ? await WebAssembly.compile(section) : file, name);
    if (await machine.instantiate()) return machine;
  }
  throw new Error(`this engine does not run ${choices.join(" or ")} with a fused multiply-add`);
}

const clock = () => BigInt(Math.floor((performance.timeOrigin + performance.now()) * 1000));

class Machine {
  heap = new Heap();
  workers = [];

  constructor(module, instructionSet) {
    Object.assign(this, {module, instructionSet});
  }

  /** Gives whether the engine's arithmetic is as the code assumes. */
  async instantiate() {
    let started = 0;
    const env = {
      memory: this.heap.memory,
      clock,
      allocate: (count) => BigInt(this.heap.allocate(Number(count))),
      deallocate: (address) => BigInt(this.heap.free(Number(address))),
      startThread: (word) => {
        this.workers[started++].postMessage(word);
        return 1n;
      },
    };
    this.exports = (await WebAssembly.instantiate(this.module, {env})).exports;
    const [section] = WebAssembly.Module.customSections(this.module, "description");
    const inflated = new Blob([section]).stream().pipeThrough(new DecompressionStream("deflate"));
    const description = this.heap.place(await new Response(inflated).arrayBuffer());
    this.heap.view(BigInt64Array, this.exports.description.value, 1)[0] = BigInt(description);
    this.result = this.heap.demand(8);
    return this.call("is_fused", 1) === 1;
  }

  /** Threads share memory only in a page that is isolated. A page's policy may also forbid them. */
  async startWorkers(count) {
    if (globalThis.crossOriginIsolated === false) return;
    const stacks = Array.from({length: count}, () => this.heap.demand(STACK_BYTES) + STACK_BYTES);
    const starts = stacks.map((stack) => startWorker({module: this.module, memory: this.heap.memory, stack}));
    for (const {value} of await Promise.allSettled(starts)) {
      if (value) this.workers.push(value);
    }
  }

  call(name, ...words) {
    return Number(this.exports[name](...words.map(BigInt)));
  }

  /** Calls a function that gives a status. */
  check(name, ...words) {
    const code = this.call(name, ...words);
    if (!code) return;
    const text = this.heap.view(Uint8Array, this.call("last_error"));
    throw new ERRORS[code](new TextDecoder().decode(text.slice(0, text.indexOf(0))));
  }

  /** Calls a function that makes something, and gives its address. */
  make(name, ...words) {
    this.check(name, ...words, this.result);
    return Number(this.heap.view(BigInt64Array, this.result, 1)[0]);
  }
}

// Memory

class Heap {
  static ALIGNMENT = 64;
  memory = Heap.reserve(MOST_PAGES);
  lengths = new Map();
  /** The free ranges, in order. The last reaches beyond the memory, which grows into it. */
  gaps = [{start: FIRST_PAGES * PAGE_BYTES, end: MOST_PAGES * PAGE_BYTES - Heap.ALIGNMENT}];

  /** A shared memory takes all its address space at once, and a phone may have less. */
  static reserve(maximum) {
    try {
      return new WebAssembly.Memory({initial: FIRST_PAGES, maximum, shared: true});
    } catch (error) {
      if (!(error instanceof RangeError) || maximum * PAGE_BYTES < 2 * weightsLength || maximum < 2 * FIRST_PAGES) throw error;
      return Heap.reserve(maximum / 2);
    }
  }

  /** Gives 0 if there is no room. */
  allocate(count) {
    const length = Math.ceil(Math.max(count, 1) / Heap.ALIGNMENT) * Heap.ALIGNMENT;
    const at = this.gaps.findIndex(({start, end}) => end - start >= length);
    if (at < 0 || !this.reach(this.gaps[at].start + length)) return 0;
    const address = this.gaps[at].start;
    this.gaps[at].start += length;
    if (this.gaps[at].start === this.gaps[at].end) this.gaps.splice(at, 1);
    this.lengths.set(address, length);
    return address;
  }

  demand(count) {
    const address = this.allocate(count);
    if (!address) throw new RangeError(`there is not enough memory for ${count} bytes`);
    return address;
  }

  /** Gives the address of a copy. */
  place(data) {
    const address = this.demand(data.byteLength);
    this.view(Uint8Array, address, data.byteLength).set(bytesOf(data));
    return address;
  }

  free(address) {
    const gap = {start: address, end: address + this.lengths.get(address)};
    this.lengths.delete(address);
    const [before, after] = [this.gaps.filter(({start}) => start < address), this.gaps.filter(({start}) => start > address)];
    if (before.at(-1)?.end === gap.start) gap.start = before.pop().start;
    if (after[0]?.start === gap.end) gap.end = after.shift().end;
    this.gaps = [...before, gap, ...after];
    return 0;
  }

  reach(end) {
    try {
      const lacking = end - this.memory.buffer.byteLength;
      if (lacking > 0) this.memory.grow(Math.ceil(lacking / PAGE_BYTES));
      return true;
    } catch {
      return false;
    }
  }

  view(type, address, length) {
    return new type(this.memory.buffer, address, length);
  }
}

// Threads

/** The first message has a worker instantiate the module, and the second has it work until it is ended. */
const WORKER = `
  const port = globalThis.postMessage ? globalThis : require("node:worker_threads").parentPort;
  let machine;
  port.onmessage = ({data}) => {
    if (machine) return machine.work(data);
    const unused = () => 0n;
    const env = {memory: data.memory, clock: ${clock}, allocate: unused, deallocate: unused, startThread: unused};
    machine = new WebAssembly.Instance(data.module, {env}).exports;
    machine.__stack_pointer.value = data.stack;
    port.postMessage("ready");
  };
`;

async function startWorker(setting) {
  const url = globalThis.Worker && URL.createObjectURL(new Blob([WORKER], {type: "text/javascript"}));
  const worker = url ? new Worker(url) : new (await ofNode("worker_threads")).Worker(WORKER, {eval: true, execArgv: []});
  try {
    await new Promise((resolve, reject) => {
      if (url) Object.assign(worker, {onmessage: resolve, onerror: reject});
      else worker.once("message", resolve).once("error", reject);
      worker.postMessage(setting);
    });
  } catch (error) {
    worker.terminate();
    throw error;
  } finally {
    if (url) URL.revokeObjectURL(url);
  }
  worker.unref?.(); // Node may end without `destroy`.
  return worker;
}

async function usualThreads() {
  const cores = globalThis.navigator?.hardwareConcurrency ?? (await ofNode("os")).availableParallelism();
  return Math.min(cores, MOST_DEFAULT_THREADS);
}

function endAll(workers) {
  for (const worker of workers.splice(0)) worker.terminate();
}

const abandoned = new FinalizationRegistry(endAll);

// Files

/** Each piece is valid until the next. */
async function* piecesOf(url) {
  if (url.protocol !== "file:") {
    const reader = (await fetched(url)).body.getReader();
    for (let read; !(read = await reader.read()).done; ) yield read.value;
    return;
  }
  const file = await (await ofNode("fs/promises")).open(url);
  try {
    const buffer = new Uint8Array(4 << 20);
    for (let count; (count = (await file.read(buffer)).bytesRead); ) yield buffer.subarray(0, count);
  } finally {
    await file.close();
  }
}
