// Runs an exported module on whichever WebNN is global. Tensors travel as base64.

export const encode = (view) => {
  const bytes = ArrayBuffer.isView(view) ? new Uint8Array(view.buffer, view.byteOffset, view.byteLength) : new Uint8Array(view);
  return bytes.toBase64?.() ?? Buffer.from(bytes).toString("base64");
};

export const decode = (text) => (Uint8Array.fromBase64?.(text) ?? new Uint8Array(Buffer.from(text, "base64"))).buffer;

export async function runModule({url, sizes, feeds}) {
  let model;
  try {
    const {arrayTypes, load} = await import(url);
    model = await load({sizes: Object.fromEntries(sizes)});
    const arrays = feeds.map(([name, type, data]) => [name, new arrayTypes[type](decode(data))]);
    const results = Object.entries(await model.run(Object.fromEntries(arrays)));
    return {results: results.map(([name, array]) => ({name, ...model.outputs[name], data: encode(array)}))};
  } catch (error) {
    return {error: error.name, message: error.message};
  } finally {
    model?.destroy();
  }
}
