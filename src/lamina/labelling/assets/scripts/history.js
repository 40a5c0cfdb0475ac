// Undo and redo. Each goes to the slice that it changes, so that nothing happens out of sight.

import { $ } from "lamina/dom.js";
import { reported } from "lamina/label/messages.js";
import { apply, inverse, samePlace } from "lamina/label/runs.js";

const KEPT_EDITS = 500;

/** Returns `forget(case)`, for when a case's mask has been replaced as a whole. */
export function wireHistory(editor, cases) {
  let [done, undone] = [[], []];
  let turn = Promise.resolve();

  function show() {
    $("undo").disabled = !done.length;
    $("redo").disabled = !undone.length;
  }

  async function revert(from, to) {
    const edit = from.at(-1);
    if (!edit || editor.stroke) return;
    const isThere = () => editor.isReady && samePlace(editor.view.plane.place, edit);
    if (!isThere()) await cases.open(edit);
    if (!isThere() || editor.stroke || from.at(-1) !== edit) return;
    const runs = inverse(from.pop().runs);
    const { drawn } = editor.begin();
    // Voxels that another tab has changed since are not this one's to take back.
    const own = ([first, length, value]) =>
      drawn.subarray(first, first + length).every((v) => v === value);
    apply(runs.filter(own), drawn);
    editor.commit(false);
    to.push({ ...edit, runs });
    show();
  }

  function forget(number) {
    [done, undone] = [done, undone].map((edits) => edits.filter((edit) => edit.case !== number));
    show();
  }

  editor.addEventListener("edited", ({ detail }) => {
    [done, undone] = [[...done.slice(1 - KEPT_EDITS), detail], []];
    show();
  });
  $("undo").onclick = () => (turn = turn.then(reported(() => revert(done, undone))));
  $("redo").onclick = () => (turn = turn.then(reported(() => revert(undone, done))));
  show();
  return forget;
}
