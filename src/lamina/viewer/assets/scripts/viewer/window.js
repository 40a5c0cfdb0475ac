// Window and level: sliders, typed values and the presets of CT.

import { $ } from "lamina/dom.js";
import { plain } from "lamina/numbers.js";

export function wireWindow(viewer) {
  let ctWindow = null; // a lung study stays in the lung window from case to case

  function show() {
    const { width, level, low, high } = viewer.window;
    Object.assign($("width"), { min: 0, max: Math.max(high - low, width), value: width });
    const [min, max] = [Math.min(low, level), Math.max(high, level)];
    Object.assign($("level"), { min, max, value: level });
    for (const [id, value] of [["width-text", width], ["level-text", level]]) {
      if (document.activeElement !== $(id)) $(id).value = plain(value);
    }
    if (!viewer.view.stack.hounsfield) return;
    ctWindow = [width, level];
    $("preset").value = ctWindow.join(" ");
    if (!$("preset").value) $("preset").selectedIndex = 0;
  }

  for (const name of ["width", "level"]) {
    const box = $(`${name}-text`);
    for (const input of [$(name), box]) {
      input.oninput = () => {
        const { width, level } = { ...viewer.window, [name]: input.valueAsNumber };
        if (width > 0 && Number.isFinite(level)) viewer.setWindow(width, level);
      };
    }
    box.onblur = () => viewer.view?.plane && show();
  }
  $("preset").onchange = () => {
    if ($("preset").value) viewer.setWindow(...$("preset").value.split(" ").map(Number));
  };
  $("reset").onclick = () => viewer.reset();
  viewer.addEventListener("drawn", show);
  viewer.addEventListener("opened", () => {
    const stack = viewer.view?.stack;
    if (stack?.hounsfield && ctWindow) viewer.setWindow(...ctWindow);
  });
}
