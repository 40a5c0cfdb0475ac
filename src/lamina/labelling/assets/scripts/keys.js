// The keyboard. Whatever a key does, a button does too.

import { $ } from "lamina/dom.js";
import { reported } from "lamina/label/messages.js";
import { belongsToControl, releaseFocus } from "lamina/review/focus.js";

const REPEATING = /^(arrow|page)|^[-+=[\]]$/;

export function wireKeys(shortcuts, pen, cases) {
  const click = (id) => () => $(id).click();
  const plain = new Map(
    Object.entries({
      ...shortcuts,
      enter: ({ shiftKey }) => pen.close() || $(shiftKey ? "finish" : "finish-next").click(),
      escape: () => pen.cancel(),
      c: ({ shiftKey }) => $(shiftKey ? "copy-next" : "copy-previous").click(),
      n: click("skip"),
      m: click("proposals"),
      a: click("accepted"),
      f: click("flagged"),
      pageup: reported(() => cases.step(-1)),
      pagedown: reported(() => cases.step(1)),
    }),
  );
  const withControl = new Map([
    ["z", ({ shiftKey }) => (shiftKey ? $("redo").click() : pen.cancel() || $("undo").click())],
    ["y", click("redo")],
  ]);

  releaseFocus();
  addEventListener("keydown", (event) => {
    const name = event.key.toLowerCase();
    const onButton = name === "enter" && event.target.matches("button:enabled");
    if (document.querySelector("dialog[open]") || onButton || belongsToControl(event)) return;
    // Many keyboards need AltGr, which Windows reports as Ctrl and Alt, for the brackets.
    const isChord = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (event.altKey && name !== "[" && name !== "]") return;
    const action = (isChord ? withControl : plain).get(name);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || isChord || REPEATING.test(name)) action(event);
  });
}
