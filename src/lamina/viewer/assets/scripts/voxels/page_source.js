// Voxels from the page itself, or from the folder beside it. A page opened from disk may neither
// fetch a file nor read the pixels of a picture, but it may run a script, so each side file is one
// call of `laminaBlock`.

import { $, html } from "lamina/dom.js";
import { decodeEach } from "lamina/voxels/decode.js";

const KEPT_BLOCKS = 40;

window.laminaBlock = (block) => {
  document.currentScript.block = block;
};

function readSideFile(path) {
  return new Promise((resolve, reject) => {
    const script = html("script", { src: path.map(encodeURIComponent).join("/") });
    script.onload = script.onerror = () => {
      script.remove();
      if (script.block) return resolve(script.block);
      const fix = `Keep the folder ${path[0]} beside this page, or write the report again.`;
      reject(new Error(`${path.join("/")} is missing or damaged. ${fix}`));
    };
    document.head.append(script);
  });
}

/** A VoxelSource, as viewer/viewer.js defines it. `folder` is null if the page holds the blocks. */
export class PageSource {
  #blocks = new Map();

  constructor(folder) {
    this.folder = folder;
  }

  async plane({ id, stack }, slice, component) {
    const index = component * stack.slices + slice;
    const block = await this.#block(`${id}-${Math.floor(index / stack.planes_per_block)}`);
    return decodeEach(block[index % stack.planes_per_block]);
  }

  async thickness({ id }, layerName) {
    const retina = await this.#block(`${id}-maps`);
    const layer = retina.layers.find(({ name }) => name === layerName) ?? retina.layers[0];
    return { retina, layer, ...(await decodeEach(layer.arrays)) };
  }

  async #block(name) {
    const blocks = this.#blocks;
    const block = blocks.get(name) ?? (await this.#read(name));
    blocks.delete(name); // a Map keeps its order, so the first key is the least recently used
    blocks.set(name, block);
    if (blocks.size > KEPT_BLOCKS) blocks.delete(blocks.keys().next().value);
    return block;
  }

  #read(name) {
    if (this.folder) return readSideFile([...this.folder, `${name}.js`]);
    return JSON.parse($(`block-${name}`).textContent);
  }
}
