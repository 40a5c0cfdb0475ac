// The keyboard. Shortcuts are single letters, so words typed outside the note must be told from
// them: at the first character that is no shortcut, what the word's earlier letters did is undone,
// and the word goes into the note.

import { $ } from "lamina/dom.js";
import { belongsToControl } from "lamina/review/focus.js";

const WORD_GAP_MS = 800;
const LONGEST_RUN = 5; // of letters that are all shortcuts, at the start of a note: "a pal(e…)"
const HELD_ONCE = new Set(["a", "f", "l", " "]);

/** `checkpoint()` returns a function that puts the open case and its decision back. */
export function wireKeys(shortcuts, verdict, checkpoint) {
  const actions = new Map(Object.entries(shortcuts));
  actions.set("a", () => verdict.decide("accepted")).set("f", () => verdict.decide("flagged"));
  let run = [];

  function type(character) {
    for (const { undo } of run.toReversed()) undo();
    verdict.write([...run.map(({ key }) => key), character].join("").trimStart());
    run = [];
  }

  addEventListener("pointerdown", () => (run = []));
  addEventListener("keydown", (event) => {
    const { key, repeat, timeStamp: time } = event;
    if (key === "Enter" && repeat) event.preventDefault(); // it would click a button again
    if (event.ctrlKey || event.metaKey || event.altKey || $("cases").hidden) return;
    if (belongsToControl(event)) return void (run = []);
    if (time - run.at(-1)?.time > WORD_GAP_MS) run = [];
    const name = key.toLowerCase();
    const action = actions.get(name);
    if (!action && !/^[\p{L}\p{N}]$/u.test(key)) return;
    event.preventDefault();
    if (!action) return type(key);
    if (repeat && HELD_ONCE.has(name)) return;
    // A key that is pressed again and again pages through cases; only "app" and "all" spell.
    const paging = name === run.at(-1)?.name && !(run[0].name === "a" && name !== "a");
    if (key.length > 1 || paging || run.length === LONGEST_RUN) run = [];
    if (key.length === 1) run.push({ key, name, time, undo: checkpoint() });
    action();
  });
}
