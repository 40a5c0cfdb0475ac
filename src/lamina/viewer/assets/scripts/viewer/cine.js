// Playing the frames of a cine in a loop.

import { $ } from "lamina/dom.js";
import { clamp } from "lamina/numbers.js";

const CYCLE_MS = 1000; // about a heartbeat

export function wireCine(viewer) {
  let timer = null;

  function advance() {
    const { view } = viewer;
    if (view.failed) return play(false);
    if (view.loading || !$("panes").offsetParent) return; // slow down rather than skip a frame
    viewer.goTo(view.slice, (view.component + 1) % view.stack.components);
  }

  function play(playing) {
    clearInterval(timer);
    timer = null;
    if (playing) {
      timer = setInterval(advance, clamp(CYCLE_MS / viewer.view.stack.components, 30, 250));
    }
    $("play").textContent = playing ? "Pause" : "Play";
  }

  $("play").onclick = () => play(timer === null);
  $("component").addEventListener("input", () => play(false));
  viewer.addEventListener("pause", () => play(false));
  // One who watches a cine wants to watch the next.
  viewer.addEventListener("opened", () => play(timer !== null && viewer.view?.stack.is_cine));
}
