"use strict";
// Draws values that gaingym.theory precomputed. No dynamics are computed here.
const byId = (id) => document.getElementById(id);
const values = JSON.parse(byId("values").textContent);
const SLIDERS = [...Object.keys(values.names), "rate", "radius"];
const BLUE = "#3b6fb6", RED = "#c8443c", GREY = "#8a919c";

const short = (x) => String(Number(x.toPrecision(3)));
const percent = (x) => `${x > 0 && x < 0.01 ? Number((100 * x).toPrecision(2)) : (100 * x).toFixed(1)}%`;
const pointAt = ({ kp, kd = 0, rate }) => values.points[kp][kd][rate];

function add(svg, kind, attributes, text = "") {
  const shape = document.createElementNS(svg.namespaceURI, kind);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  svg.append(shape);
}
const label = (svg, x, y, text, anchor = "middle", more = {}) =>
  add(svg, "text", { x, y, "text-anchor": anchor, ...more }, text);
const line = (svg, x1, y1, x2, y2, more = {}) => add(svg, "line", { x1, y1, x2, y2, stroke: GREY, ...more });

function drawTube(point, times, radius) {
  const svg = byId("tube"), [left, right, top, bottom] = [82, 465, 30, 280];
  svg.replaceChildren();
  // The scale is fixed while the error fits, so that a change in size is visible.
  const usual = Math.max(...pointAt(values.start).most) || radius;
  const wanted = Math.max(Math.min(1.15 * radius, 4 * usual), 1.05 * Math.max(...point.most));
  const unit = 10 ** Math.floor(Math.log10(wanted));
  const size = unit * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= wanted * (1 - 1e-9));
  const x = (t) => left + ((right - left) * t) / times.at(-1);
  const y = (e) => (top + bottom) / 2 - ((bottom - top) * e) / (2 * size);
  for (const [band, opacity] of [[point.most, 0.25], [point.median, 0.45]]) {
    const side = (sign) => times.map((t, i) => `${x(t)},${y(sign * band[i])}`);
    add(svg, "polygon", { points: [...side(1), ...side(-1).reverse()].join(" "), fill: BLUE, opacity });
  }
  line(svg, left, top, left, bottom);
  line(svg, left, bottom, right, bottom);
  line(svg, left, y(0), right, y(0), { stroke: "#1f2430" });
  for (const e of [-size, -size / 2, 0, size / 2, size]) label(svg, left - 6, y(e) + 5, short(Math.abs(e)), "end");
  for (const t of [0, times.at(-1) / 2, times.at(-1)]) label(svg, x(t), bottom + 18, short(t));
  if (radius <= size) {
    for (const e of [-radius, radius]) line(svg, left, y(e), right, y(e), { stroke: RED, "stroke-dasharray": "6 4", "stroke-width": 2 });
  }
  label(svg, right, radius <= size ? y(-radius) - 6 : bottom - 8, radius <= size ? "tube" : "the tube is wider than this picture", "end", { style: `fill: ${RED}` });
  label(svg, 240, 16, "Error of 50% of the rollouts (dark) and 95% (light)");
  label(svg, (left + right) / 2, 322, "time (s)");
  label(svg, 0, 0, `size of the error (${values.unit})`, "middle", { transform: "translate(14 155) rotate(-90)" });
}

function drawPoles(point) {
  const svg = byId("poles"), [cx, cy, r] = [240, 158, 125];
  svg.replaceChildren();
  add(svg, "circle", { cx, cy, r, fill: "#f3f5f8", stroke: GREY });
  line(svg, cx - r, cy, cx + r, cy);
  line(svg, cx, cy - r, cx, cy + r);
  for (const [re, im] of point.poles) add(svg, "circle", { class: "pole", cx: cx + r * re, cy: cy - r * im, r: 5, fill: RED, opacity: 0.8 });
  for (const re of [-1, 1]) label(svg, cx + (r + 14) * re, cy + 5, re);
  label(svg, 240, 16, "Poles: slow near the circle, oscillating off the real axis");
  label(svg, cx, 305, "real part");
  label(svg, 0, 0, "imaginary part", "middle", { transform: `translate(${cx - r - 36} ${cy}) rotate(-90)` });
}

function show() {
  const at = Object.fromEntries(SLIDERS.map((id) => [id, byId(id).valueAsNumber]));
  const point = pointAt(at), [rate, low, high] = point.failure[at.radius];
  const units = { kp: "", kd: "", rate: " Hz", radius: ` ${values.unit}` };
  for (const id of SLIDERS) byId(`${id}-value`).textContent = values[id][at[id]] + units[id];
  byId("failure").textContent = `${percent(rate)} (${percent(low)} to ${percent(high)}) of ${point.runs.toLocaleString("en")} rollouts`;
  const ratio = point.damping_ratio === null ? "" : `, with a damping ratio of ${short(point.damping_ratio)}`;
  byId("figures").textContent = `This loop is ${point.regime}${ratio}. Over ${values.steps[at.rate]} steps, ` +
    `its amplification Γ is ${short(point.amplification)}, and its spectral radius is ${point.spectral_radius.toFixed(4)}.`;
  const gains = "kd" in at ? `--kp ${values.exact.kp[at.kp]} --kd ${values.exact.kd[at.kd]}` : `--p-gain ${values.exact.kp[at.kp]}`;
  byId("command").textContent = `${values.command} ${gains} --control-hz ${values.rate[at.rate]} ` +
    `--steps ${values.steps[at.rate]} --radius ${values.radius[at.radius]}`;
  drawTube(point, values.times[at.rate], values.radius[at.radius]);
  drawPoles(point);
}

for (const id of SLIDERS) {
  Object.assign(byId(id), { max: values[id].length - 1, value: values.start[id], disabled: values[id].length < 2 });
  byId(id).addEventListener("input", show);
}
show();
// After Back, a browser may put the sliders where they were, and sends no input event.
addEventListener("pageshow", show);
