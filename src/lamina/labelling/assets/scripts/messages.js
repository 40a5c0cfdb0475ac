// Saying plainly what is saved, and what is not.

import { $, showMessages } from "lamina/dom.js";
import { EXPIRED } from "lamina/label/api.js";
import { count } from "lamina/numbers.js";

let refusals = [];

export function complain(message) {
  refusals = [...refusals, message];
  showMessages($("refusals"), refusals);
  $("refused").hidden = false;
}

/** `work`, with any failure shown. */
export const reported = (work) => async (...given) => {
  try {
    await work(...given);
  } catch (error) {
    complain(error.message);
  }
};

function advice({ isKept }, error) {
  if (!isKept) return "This browser has no copy of them, so keep this page open.";
  if (error.status === EXPIRED) return "The new page will save them, if it has the same port.";
  return "This browser keeps them, and is trying again.";
}

/** Returns `connection(error)`, for how the last look at the server went. */
export function showSaving(outbox) {
  let lost = null;

  function show() {
    const { pending } = outbox;
    const error = outbox.trouble ?? lost;
    const state = !pending.length ? "saved" : error ? "unsaved" : "saving";
    $("saved").dataset.state = state;
    $("saved").textContent = { saved: "Saved", saving: "Saving…", unsaved: "Not saved" }[state];
    const where = [...new Set(pending.map(({ what }) => what))].join("; ");
    const unsaved = error && pending.length > 0;
    showMessages($("unsaved"), [
      unsaved && `Not saved: ${count(pending.length, "change")}, to ${where}.`,
      error?.message,
      unsaved ? advice(outbox, error) : error && "All that you drew is saved.",
    ]);
  }

  outbox.addEventListener("change", show);
  outbox.addEventListener("refused", ({ detail: { change, error } }) => {
    complain(`Not saved: a change to ${change.what}. ${error.message} This shows what is on disk.`);
  });
  $("dismiss").onclick = () => {
    refusals = [];
    $("refused").hidden = true;
  };
  show();
  return (error) => {
    lost = error;
    show();
  };
}
