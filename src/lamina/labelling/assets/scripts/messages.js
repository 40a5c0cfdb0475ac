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

/** Show a dialog whose form closes it. Resolves to whether its "yes" button was pressed. */
export function answered(dialog) {
  dialog.returnValue = "";
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function confirmed(title, paragraphs, yes) {
  $("question-title").textContent = title;
  showMessages($("question-text"), paragraphs);
  $("question-yes").textContent = yes;
  return answered($("question"));
}
