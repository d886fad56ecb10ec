type Float16 = typeof globalThis extends {Float16Array: {prototype: infer Native}} ? Native : Uint16Array;

/** A result, which knows its shape. */
export type Shaped<Elements> = Elements & {readonly shape: readonly number[]};

/** An input. If it has a shape of its own, it needs no `sizes`. */
export type Feed<Elements> = Elements & {readonly shape?: readonly number[]};

export interface Feeds @@feeds

export interface Results @@results

export interface Sizes @@sizes

export interface Descriptor {
  dataType: keyof typeof arrayTypes;
  /** A size that is not known yet is text. It is undefined if the rank varies. */
  shape?: (number | string)[];
}

export interface Description {
  inputs: Record<keyof Feeds, Descriptor>;
  outputs: Record<keyof Results, Descriptor>;
}

export type InstructionSet = @@instruction_sets;

/** Key/value caches and variables, which stay in the model's memory between runs. */
export interface State {
  copy(): State;
  destroy(): void;
}

export interface Model extends Description {
  readonly backend: "wasm";
  readonly instructionSet: InstructionSet;
  readonly threads: number;
  run(feeds: Feeds, sizes?: Sizes, options?: {state?: State}): Promise<Results>;
  newState(): State;
  destroy(): void;
}

export interface LoadOptions {
  sizes?: Sizes;
  threads?: number;
  instructionSet?: InstructionSet;
  weights?: ArrayBuffer | ArrayBufferView;
  code?: ArrayBuffer | ArrayBufferView;
}

export const dimensions: Record<keyof Sizes, {min: number; max: number}>;
export const metadata: Record<string, string>;
export const instructionSets: InstructionSet[];
export const checks: string[];
export const status: undefined;
export const arrayTypes: @@array_types;
export function describe(sizes?: Sizes): Description;
export function fetchWeights(): Promise<ArrayBuffer>;
export function load(options?: LoadOptions): Promise<Model>;
