// Thickness maps of an OCT volume, with the ETDRS grid; for one B-scan, a thickness profile.

const RAMP = [[48, 18, 89], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
let chosenLayer = null;
let markSlice = () => {};

function rampColour(share) {
  const at = clamp(share, 0, 0.9999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return from.map((value, n) => value + (to[n] - value) * (at % 1));
}

async function showMaps(item) {
  $("maps").replaceChildren();
  markSlice = () => {};
  if (!item.has_maps) return;
  const retina = await loadBlock(`${item.id}-maps`).catch((error) => fail(error.message));
  if (!retina) return;
  const chosen = retina.layers.find(({ name }) => name === chosenLayer) ?? retina.layers[0];
  const values = await decode(chosen.thickness);
  const truth = chosen.truth && (await decode(chosen.truth));
  if (item !== current) return;

  const choice = html("select", { "aria-label": "Layer" });
  choice.append(...retina.layers.map(({ name }) => new Option(name, name)));
  choice.value = chosen.name;
  choice.onchange = () => {
    chosenLayer = choice.value;
    showMaps(item);
  };
  const figures =
    retina.rows > 1
      ? [thicknessMap(retina, values), chosen.sectors && etdrsChart(retina, chosen.sectors)]
      : [thicknessProfile(values, truth)];
  $("maps").replaceChildren(
    html(
      "section",
      {},
      html("h3", {}, `Thickness, ${retina.unit}`, choice),
      html("div", { class: "maps" }, figures),
      html("p", { class: "quiet" }, retina.note),
    ),
  );
  markSlice();
}

/** A red line marks the B-scan in the viewer, and a click opens another. */
function thicknessMap(retina, values) {
  const sorted = values.filter(Number.isFinite).sort();
  const [low, high] = [0.01, 0.99].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
  const picture = raster(retina, (data, at, n) => {
    if (Number.isNaN(values[n])) return;
    setPixel(data, at, ...rampColour((values[n] - low) / (high - low || 1)), 255);
  });
  const grid = retina.grid_mm;
  const aspect = grid ? grid.height / grid.width : 1;
  const [width, height] = [1, aspect].map((side) => Math.ceil((360 * side) / Math.max(1, aspect)));
  const canvas = html("canvas", { id: "thickness-map", width, height });
  canvas.style.width = `${width / 3.6}%`;
  canvas.onclick = ({ offsetY }) => {
    const slice = retina.slices?.[Math.floor((offsetY / canvas.clientHeight) * retina.rows)];
    if (slice !== undefined) goTo(slice);
  };
  markSlice = () => {
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, width, height);
    context.drawImage(picture, 0, 0, width, height);
    Object.assign(context, { strokeStyle: "#fffc", lineWidth: 1.5, fillStyle: "#ff5a52" });
    if (retina.slices) {
      const row = (retina.slices.indexOf(view.slice) + retina.slices.lastIndexOf(view.slice)) / 2;
      context.fillRect(0, ((row + 0.5) / retina.rows) * height - 1, width, 2);
    }
    if (!grid) return;
    const pixels = (mm) => (mm * width) / grid.width;
    context.save();
    context.translate(pixels(grid.x), pixels(grid.y));
    context.stroke(new Path2D(etdrsPath([0.5, 1.5, 3].map(pixels))));
    context.restore();
  };
  const ramp = `background: linear-gradient(90deg, ${RAMP.map(css)})`;
  const ends = html("div", { class: "ends" }, [low, high].map((end) => html("span", {}, brief(end))));
  return html("figure", {}, canvas, html("div", { class: "ramp", style: ramp }), ends);
}

function etdrsPath(radii) {
  const circles = radii.map((r) => `M${r} 0A${r} ${r} 0 1 0 ${-r} 0A${r} ${r} 0 1 0 ${r} 0`);
  const [near, far] = [radii[0], radii[2]].map((r) => r * Math.SQRT1_2);
  const corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]];
  const spokes = corners.map(([x, y]) => `M${x * near} ${y * near}L${x * far} ${y * far}`);
  return [...circles, ...spokes].join("");
}

/** The sectors as they lie on the map. The centre is drawn larger than scale, to hold its number. */
function etdrsChart(retina, sectors) {
  const text = (words, [x, y], radius, more = {}) =>
    svg("text", { x: x * radius, y: y * radius + 4, "text-anchor": "middle", ...more }, words);
  const value = ({ name, text: words, ring, towards }) =>
    text([words, svg("title", {}, name)], towards, [0, 33, 60][ring], { class: "value" });
  const chart = svg(
    "svg",
    { id: "etdrs", viewBox: "-90 -90 180 180", role: "img", "aria-label": "ETDRS sectors" },
    svg("path", { class: "sector", d: etdrsPath([19, 47, 74]) }),
    sectors.map(value),
    retina.sides.map(({ letter, towards }) => text(letter, towards, 83)),
  );
  return html("figure", {}, chart, html("figcaption", {}, retina.eye));
}

function thicknessProfile(values, truth) {
  const series = [...(truth ? [[truth, "var(--warn)"]] : []), [values, "var(--accent)"]];
  const chart = lineChart("Thickness along the B-scan", series);
  const key = truth ? "Along the B-scan: prediction in blue, truth in amber" : "Along the B-scan";
  return html("figure", {}, chart, html("figcaption", {}, key));
}

$("viewer").addEventListener("drawn", () => markSlice());
