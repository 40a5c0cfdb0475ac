// Building the page. Users' text only ever becomes text nodes, never markup.

export const $ = (id) => document.getElementById(id);

export function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const css = (colour) => `rgb(${colour.join(" ")})`;

export const swatch = (label) =>
  label && html("i", { class: "swatch", style: `background: ${css(label.colour)}` });

/** A paragraph for each message. With none, the box is hidden. */
export function showMessages(box, messages) {
  const said = [...new Set(messages)].filter(Boolean);
  box.replaceChildren(...said.map((message) => html("p", {}, message)));
  box.hidden = !said.length;
  return box;
}
