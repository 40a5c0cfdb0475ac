// Voxels on demand. A page opened from disk may neither fetch a file nor read the pixels of a
// picture beside it, but it may run a script, so each side file is one call of `laminaBlock`.

const KEPT_BLOCKS = 40;
const blocks = new Map();

window.laminaBlock = (block) => {
  document.currentScript.block = block;
};

function readBlock(name) {
  if (report.folder === null) return Promise.resolve(JSON.parse($(`block-${name}`).textContent));
  return new Promise((resolve, reject) => {
    const path = [...report.folder, `${name}.js`];
    const script = html("script", { src: path.map(encodeURIComponent).join("/") });
    script.onload = script.onerror = () => {
      script.remove();
      if (script.block) return resolve(script.block);
      blocks.delete(name);
      const fix = `Keep the folder ${path[0]} beside this page, or write the report again.`;
      reject(new Error(`${path.join("/")} is missing or damaged. ${fix}`));
    };
    document.head.append(script);
  });
}

function loadBlock(name) {
  const block = blocks.get(name) ?? readBlock(name);
  blocks.delete(name); // a Map keeps its order, so the first key is the least recently used
  blocks.set(name, block);
  if (blocks.size > KEPT_BLOCKS) blocks.delete(blocks.keys().next().value);
  return block;
}

/** Undo `encode` in encoding.py. */
async function decode({ data, offset, step, table }) {
  const text = atob(data);
  const packed = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) packed[n] = text.charCodeAt(n);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const values = new Float64Array(bytes.length / 2);
  for (let n = 0, code = 0; n < values.length; n++) {
    const zigzag = bytes[n] | (bytes[n + values.length] << 8);
    code = (code + ((zigzag >> 1) ^ -(zigzag & 1))) & 0xffff;
    values[n] = table ? (table[code] ?? NaN) : code === 0xffff ? NaN : offset + step * code;
  }
  return values;
}

/** Every array of one slice: the image, the masks, and any uncertainty and layer boundaries. */
async function loadPlane({ id, stack }, slice, component) {
  const index = component * stack.slices + slice;
  const block = await loadBlock(`${id}-${Math.floor(index / stack.planes_per_block)}`);
  const entries = Object.entries(block[index % stack.planes_per_block]);
  return Object.fromEntries(
    await Promise.all(entries.map(async ([key, array]) => [key, await decode(array)])),
  );
}
