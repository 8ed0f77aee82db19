// Elements, units, tables and line charts. Text from a result enters the page only as text nodes.
"use strict";

// Okabe and Ito's colours, which colour-blind readers can tell apart; each also has its own dashes.
const PENS = [["#0072b2", ""], ["#d55e00", "7 3"], ["#009e73", "2 3"], ["#000000", "9 3 2 3"],
              ["#cc79a7", "4 4"], ["#e69f00", "12 3"], ["#56b4e9", "1 2"]];
const TABLE_ROWS = 300;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const list = value => (Array.isArray(value) ? value : []);
const objects = value => list(value).filter(each => each && typeof each === "object");
const isNumber = Number.isFinite;
const printable = text => String(text).replace(/[\x00-\x1f\x7f-\x9f]/g, "?");
const shorten = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const median = values => Float64Array.from(values).sort()[values.length >> 1];

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    if (!groups.has(keyOf(row))) groups.set(keyOf(row), []);
    groups.get(keyOf(row)).push(row);
  }
  return groups;
}

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base - 0.5 && unit + 1 < units.length; unit++) value /= base;
  return `${Number(value.toPrecision(3))} ${units[unit]}`.trim();
}

const showRate = rate => scaled(rate, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
const showMicroseconds = time => scaled(time * 1000, 1000, ["ns", "µs", "ms", "s"]);
const showSize = size => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const showPercent = share => `${Number((100 * share).toPrecision(3))}%`;
const showCount = count => count.toLocaleString("en", {maximumFractionDigits: count < 100 ? 3 : 0});

// A field's name ends with its unit.
function showField(name, value) {
  if (value === null || value === undefined) return "";
  if (Array.isArray(value)) return value.map(each => showField(name, each)).join(", ");
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "object")
    return Object.entries(value).map(([key, each]) => `${key} ${showField(key, each)}`).join("; ");
  if (!isNumber(value)) return printable(value);
  if (name.endsWith("bytes_per_s")) return showRate(value);
  if (name.endsWith("_us")) return showMicroseconds(value);
  return name === "size" ? showSize(value) : showCount(value);
}

const titleOf = name => printable(name).replace(/bytes_per_s$/, "bandwidth").replace(/_us$/, "")
  .replace(/_per_s$/, "/s").replaceAll("_", " ");

function table(rows, columns = [...new Set(rows.flatMap(Object.keys))], total = rows.length) {
  const shown = rows.slice(0, TABLE_ROWS);
  columns = columns.filter(name => shown.some(row => showField(name, row[name]) !== ""));
  const kind = name => ({class: shown.some(row => isNumber(row[name])) ? "number" : ""});
  const kinds = columns.map(kind);
  return html("div", {class: "scroll"},
    html("table", {},
      html("tr", {}, columns.map((name, i) => html("th", kinds[i], titleOf(name)))),
      shown.map(row => html("tr", {},
        columns.map((name, i) => html("td", kinds[i], showField(name, row[name])))))),
    total > shown.length &&
      html("p", {class: "hint"}, `and ${showCount(total - shown.length)} more: see the JSON or CSV`));
}

// An axis maps a value to a share of its length, and has ticks.
function linearAxis(most) {
  const rough = (most || 1) / 4, unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find(factor => factor * unit >= rough * 0.999);
  const count = Math.max(1, Math.ceil(most / step - 1e-9));
  return {place: value => value / (count * step),
          ticks: Array.from({length: count + 1}, (_, i) => i * step)};
}

function logAxis(least, most) {
  const low = Math.floor(Math.log10(least)), span = Math.ceil(Math.log10(most)) - low || 1;
  return {place: value => (Math.log10(value) - low) / span,
          ticks: Array.from({length: span + 1}, (_, i) => 10 ** (low + i))};
}

function sizeAxis(sizes) {
  const all = [...new Set(sizes)].sort((a, b) => a - b), log = size => Math.log2(size + 0.5);
  const span = log(all.at(-1)) - log(all[0]);
  const place = size => (span ? (log(size) - log(all[0])) / span : 0.5);
  const ticks = [];
  for (const size of all)
    if (!ticks.length || place(size) - place(ticks.at(-1)) > 0.12) ticks.push(size);
  return {place, ticks};
}

const stroke = index => ({fill: "none", "stroke-width": 2, stroke: PENS[index % PENS.length][0],
                          "stroke-dasharray": PENS[index % PENS.length][1]});

function penLegend(series) {
  return html("div", {class: "legend"}, series.map((each, i) => html("span", {},
    svg("svg", {width: 30, height: 8}, svg("path", {d: "M0 4H30", ...stroke(i)})), each.name)));
}

// `series` is [{name, points: [[x, y, label]]}]; `x` and `y` are axes with a `show` function.
// `dots` leaves the points unjoined.
function chart({title, series, x, y, small = false, dots = false}) {
  const width = small ? 356 : 550, height = small ? 150 : dots ? 170 : 260;
  const left = 66, right = width - 24, top = 10, bottom = height - 24;
  const at = ([across, up]) => [left + 6 + x.place(across) * (right - left - 6),
                                bottom - y.place(up) * (bottom - top)];
  const grid = y.ticks.flatMap(tick => {
    const level = at([x.ticks[0], tick])[1];
    return [svg("path", {d: `M${left} ${level}H${right}`, stroke: "#e3e7ec"}),
            svg("text", {x: left - 6, y: level + 4, "text-anchor": "end"}, y.show(tick))];
  });
  const labels = x.ticks.map(tick =>
    svg("text", {x: at([tick, y.ticks[0]])[0], y: height - 6, "text-anchor": "middle"}, x.show(tick)));
  const dot = (point, i, count) => svg("circle",
    {cx: at(point)[0], cy: at(point)[1], r: count > 100 ? 1.7 : 3, stroke: stroke(i).stroke,
     fill: i % 2 ? "#fff" : stroke(i).stroke},
    svg("title", {}, `${point[2] ?? x.show(point[0])}: ${y.show(point[1])}`));
  const lines = series.map(({points}, i) => svg("g", {},
    !dots && svg("polyline", {points: points.map(at).join(" "), ...stroke(i)}),
    dots || points.length <= 24 ? points.map(point => dot(point, i, points.length)) : []));
  return html("figure", {class: small ? "small" : ""}, html("h3", {}, title),
    svg("svg", {viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": title},
      grid, labels, lines),
    series.length > 1 && !dots && penLegend(series));
}

// The figure `field` over the size of message, with a curve for each [name, rows, field].
function sizeChart(title, curves, show) {
  const series = curves.map(([name, rows, field]) => ({name, points: rows
    .filter(row => isNumber(row.size) && row[field] > 0 && isNumber(row[field]))
    .map(row => [row.size, row[field]]).sort((a, b) => a[0] - b[0])})).filter(each => each.points.length);
  const points = series.flatMap(each => each.points), values = points.map(point => point[1]);
  if (new Set(points.map(point => point[0])).size < 2) return null;
  const least = values.reduce((a, b) => Math.min(a, b)), most = values.reduce((a, b) => Math.max(a, b));
  const y = show === showRate || most < 20 * least ? linearAxis(most) : logAxis(least, most);
  return chart({title, series, x: {...sizeAxis(points.map(point => point[0])), show: showSize},
                y: {...y, show}});
}
