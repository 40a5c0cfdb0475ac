// Which keys are a control's own. One that is used with the mouse gives the keys back at once;
// one that is reached with Tab keeps those that work it.

const TEXT_BOX = "input:not([type=range], [type=checkbox])";
let pointedAt = null;

export function releaseFocus() {
  let keyedAt = null;
  addEventListener("pointerdown", ({ target }) => ([pointedAt, keyedAt] = [target, null]), true);
  addEventListener("keydown", ({ target }) => (keyedAt = target), true);
  addEventListener("focusout", ({ target }) => {
    if (target === pointedAt) pointedAt = null;
    if (target === keyedAt) keyedAt = null;
  });
  addEventListener("change", ({ target }) => {
    if (target !== keyedAt && !target.matches(TEXT_BOX)) target.blur();
  });
  addEventListener("click", ({ detail }) => {
    const control = document.activeElement;
    if (detail && !control.matches(`select, ${TEXT_BOX}`)) control.blur();
  });
}

/** Whether a key press is meant for the control that has the focus. */
export function belongsToControl({ target, key }) {
  if (target.matches(`select, ${TEXT_BOX}`)) {
    // A dropdown that was opened with the mouse and closed unchanged sends no event of its own.
    const closed = target === pointedAt && target.matches("select") && key.startsWith("Arrow");
    const leaves = key === "Escape" || (key === "Enter" && target.matches("input:not(#note)"));
    if (closed || leaves) target.blur();
    return !closed;
  }
  if (target.matches("[type=range]")) return key === "ArrowLeft" || key === "ArrowRight";
  return key === " " && target.matches("button, input");
}
