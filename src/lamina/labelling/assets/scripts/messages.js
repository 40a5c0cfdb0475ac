// Speaking to the reader: errors that stay, hints that pass, and questions.

import { $, showMessages } from "lamina/dom.js";

const NOTICE_MS = 6000;
let errors = [];
let noticeTimer = 0;

/** Show an error until it is dismissed. */
export function complain(message) {
  errors = [...errors, message];
  showMessages($("refusals"), errors);
  $("refused").hidden = false;
}

$("dismiss").onclick = () => {
  errors = [];
  $("refused").hidden = true;
};

/** Say over the image, for a few seconds, what was done or why nothing was. */
export function notify(message) {
  showMessages($("notice"), [message]);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").hidden = true), NOTICE_MS);
}

/** `work`, with any failure shown. */
export const reported = (work) => async (...given) => {
  try {
    return await work(...given);
  } catch (error) {
    complain(error.message);
  }
};

/** Show a dialog whose form closes it. Resolves to its button's value, or "" if cancelled. */
export function answered(dialog) {
  dialog.returnValue = "";
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

/** Resolves to "yes", to "other" if that second way is offered and taken, or to "". */
export function confirmed(title, paragraphs, yes, other = "") {
  Object.assign($("question-other"), { textContent: other, hidden: !other });
  $("question-yes").classList.toggle("primary", !other);
  $("question-title").textContent = title;
  showMessages($("question-text"), paragraphs);
  $("question-yes").textContent = yes;
  return answered($("question"));
}
