// Voxels from the server, with the changes that it has not yet heard of.

import { ask } from "lamina/label/api.js";
import { apply, samePlace } from "lamina/label/runs.js";
import { decodeEach } from "lamina/voxels/decode.js";

/** A VoxelSource, as viewer/viewer.js defines it. `prediction` is what a person drew. */
export class ServerSource {
  constructor(outbox) {
    this.outbox = outbox;
  }

  async plane({ id, plane, stack }, slice, component) {
    const place = { case: id, plane, slice, component: stack.is_cine ? component : 0 };
    const changes = new Set(this.outbox.pending);
    const gather = () => this.outbox.pending.forEach((change) => changes.add(change));
    this.outbox.addEventListener("change", gather);
    try {
      const { stamp, arrays } = await ask("slice", { ...place, component });
      const { image, drawn, proposal } = await decodeEach(arrays);
      for (const { action, body } of changes) {
        if (action === "edit" && samePlace(body, place)) apply(body.runs, drawn);
      }
      return { place, stamp, image, proposal, prediction: drawn };
    } finally {
      this.outbox.removeEventListener("change", gather);
    }
  }
}
