// The heat maps of check and perf matrix. html.c describes the cells that this reads.

const [UNTESTED, PASSED, SLOW, UNREACHABLE, STALLED, CORRUPT, LOST] = [0, 1, 2, 3, 4, 5, 6];
const OUTCOMES = ["not tested", "works", "slow", "unreachable", "large messages stall", "corrupt",
                  "a rank was lost"];
const FELL_BACK = 8, TESTED_ALONE = 16, CELL_LENGTH = 11;
const MAP_SIDE = 470, MAP_LEFT = 78, MAP_TOP = 26, MOST_BLOCKS = 125;
const FAILED_COLOUR = "#d55e00", LOST_COLOUR = "#b9bec6", FALLBACK_COLOUR = "#f0c64a";
// From the usual speed to an eighth of it. Lightness alone carries the meaning.
const RAMP = [[232, 241, 248], [158, 197, 228], [49, 116, 178], [8, 29, 74]];

function readCells(runs) {
  const text = document.getElementById("cells").textContent, digits = new Uint8Array(128);
  [..."ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"]
    .forEach((digit, value) => { digits[digit.charCodeAt(0)] = value; });
  const number = (at, count) =>
    count ? 64 * number(at, count - 1) + digits[text.charCodeAt(at + count - 1)] : 0;
  const figure = (offset, count, octaves) => cell => {
    const value = number(cell * CELL_LENGTH + offset, count);
    return value && 2 ** ((value / (1 << 6 * count) - 0.5) * octaves);
  };
  return {
    flags: cell => number(cell * CELL_LENGTH, 1),
    figures: [figure(1, 3, 96), figure(4, 3, 96)],
    shares: [figure(7, 2, 32), figure(9, 2, 32)],
    // Calls visit(cell, from, to) for the pairs of a rail that lie in a square.
    each(rail, {from, to, span}, visit) {
      let start = 0;
      for (const [runRail, sender, first, length] of runs) {
        if (runRail === rail && sender >= from && sender < from + span)
          for (let rank = Math.max(first, to); rank < Math.min(first + length, to + span); rank++)
            visit(start + rank - first, sender, rank);
        start += length;
      }
    },
  };
}

function rampColour(share) {
  const place = Math.min(Math.max(-Math.log2(share), 0), RAMP.length - 1);
  const step = Math.min(Math.floor(place), RAMP.length - 2);
  return `rgb(${RAMP[step].map((low, i) => Math.round(low + (RAMP[step + 1][i] - low) * (place - step)))})`;
}

// A block of pairs shows its worst fault. Without one it shows their mean, since the worst of many
// is just noise.
function paintBlock(pen, block, x, y, size) {
  const gap = size > 9 ? 1 : 0;
  pen.fillStyle = block.failed ? FAILED_COLOUR : block.fellBack ? FALLBACK_COLOUR
    : block.blamed ? rampColour(block.worst) : block.lost ? LOST_COLOUR
    : block.works ? rampColour(2 ** (block.logs / block.works)) : "#fff";
  pen.fillRect(x, y, Math.ceil(size) - gap, Math.ceil(size) - gap);
  const [a, b] = [0.28 * size, 0.72 * size - gap], middle = (size - gap) / 2;
  pen.strokeStyle = block.failed ? "#fff" : "#3c4553";
  pen.lineWidth = Math.max(1, size / 24);
  if (size < 7) return;
  if (block.failed)
    pen.stroke(new Path2D(`M${x + a} ${y + a}L${x + b} ${y + b}M${x + a} ${y + b}L${x + b} ${y + a}`));
  else if (block.fellBack)
    pen.stroke(new Path2D(`M${x + a} ${y + b}L${x + b} ${y + a}`));
  else if (block.lost && !block.blamed)
    pen.stroke(new Path2D(`M${x + a} ${y + middle}H${x + b}`));
}

class HeatMap {
  // `view` is shared by the maps of one rail: the square {from, to, span} that they show.
  constructor(fabric, rail, metric, view) {
    Object.assign(this, {fabric, rail, metric, view});
    this.canvas = html("canvas", {role: "img", "aria-label": "heat map of all pairs"});
    this.canvas.addEventListener("mousemove", event => this.hover(event));
    this.canvas.addEventListener("mouseleave", () => showTip());
    this.canvas.addEventListener("click", event => this.zoom(event));
  }

  gather() {
    const {cells, abridged, ranks} = this.fabric, {view, metric} = this;
    this.block = Math.ceil(view.span / MOST_BLOCKS);
    this.side = Math.ceil(view.span / this.block);
    this.size = Math.min(MAP_SIDE / this.side, 94);
    this.blocks = Array.from({length: this.side ** 2}, () => ({works: 0, logs: 0, worst: 1}));
    cells.each(this.rail, view, (cell, from, to) => {
      const block = this.blocks[Math.floor((from - view.from) / this.block) * this.side +
                                Math.floor((to - view.to) / this.block)];
      const flags = cells.flags(cell), outcome = flags & 7, share = cells.shares[metric](cell) || 1;
      block.cell = cell;
      block.failed ||= outcome > SLOW && outcome < LOST;
      block.lost ||= outcome === LOST;
      block.fellBack ||= flags & FELL_BACK;
      if (outcome !== PASSED && outcome !== SLOW) return;
      block.works++;
      block.logs += Math.log2(share);
      // A pair is blamed for the metric in which it does worse.
      if (outcome === SLOW && share <= (cells.shares[1 - metric](cell) || 1)) {
        block.blamed = true;
        block.worst = Math.min(block.worst, share);
      }
    });
    // What an abridged result left out was fine.
    this.blocks.forEach((block, i) => {
      const [from, to] = this.ranksAt(Math.floor(i / this.side), i % this.side);
      if (abridged && !block.blamed && (from !== to || this.block > 1) && Math.max(from, to) < ranks)
        Object.assign(block, {works: 1, logs: 0});
    });
  }

  ranksAt(row, column) {
    return [this.view.from + row * this.block, this.view.to + column * this.block];
  }

  draw() {
    this.gather();
    const {canvas, side, size} = this, sharpness = Math.max(2, Math.ceil(devicePixelRatio));
    const width = MAP_LEFT + Math.ceil(side * size) + 2, height = MAP_TOP + Math.ceil(side * size) + 2;
    Object.assign(canvas, {width: width * sharpness, height: height * sharpness});
    canvas.style.width = `${width}px`;
    this.width = width;
    const pen = canvas.getContext("2d");
    pen.scale(sharpness, sharpness);
    this.blocks.forEach((block, i) => {
      const x = MAP_LEFT + (i % side) * size, y = MAP_TOP + Math.floor(i / side) * size;
      paintBlock(pen, block, x, y, size);
      if (size > 56) this.writeFigure(pen, block, x + size / 2, y + size / 2);
    });
    this.label(pen, true);
    this.label(pen, false);
  }

  writeFigure(pen, block, x, y) {
    const {cells} = this.fabric, figure = block.cell >= 0 && cells.figures[this.metric](block.cell);
    if (!figure || !block.works || block.fellBack) return;
    Object.assign(pen, {font: "12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle",
                        fillStyle: block.logs < -1.5 ? "#fff" : "#1b2430"});
    pen.fillText([showRate, showMicroseconds][this.metric](figure), x, y);
  }

  // Blamed hosts are named first, and the others wherever there is room.
  label(pen, rows) {
    const {fabric, size, block} = this, first = rows ? this.view.from : this.view.to;
    const end = Math.min(first + this.view.span, fabric.ranks), taken = [];
    const put = (rank, blamed) => {
      const text = shorten(fabric.hostOf(rank), 10);
      const at = (Math.floor((rank - first) / block) + 0.5) * size;
      pen.font = `${blamed ? "bold " : ""}11px system-ui, sans-serif`;
      const room = rows ? 6 : pen.measureText(text).width / 2 + 4;
      const place = rows ? at : Math.min(at, this.side * size - room + 4);
      pen.fillStyle = blamed ? "#b8430a" : "#5b6675";
      if (blamed && rows) pen.fillRect(MAP_LEFT - 5, MAP_TOP + at - 1, 4, 2);
      if (blamed && !rows) pen.fillRect(MAP_LEFT + at - 1, MAP_TOP - 5, 2, 4);
      if (taken.some(([other, otherRoom]) => Math.abs(other - place) < room + otherRoom)) return;
      taken.push([place, room]);
      Object.assign(pen, {textAlign: rows ? "right" : "center", textBaseline: "middle"});
      if (rows) pen.fillText(text, MAP_LEFT - 7, MAP_TOP + place, MAP_LEFT - 8);
      else pen.fillText(text, MAP_LEFT + place, MAP_TOP - 13);
    };
    const blamed = fabric.blamed(this.rail).filter(rank => rank >= first && rank < end);
    blamed.forEach(rank => put(rank, true));
    const step = [1, 2, 5, 10, 20, 50, 100, 200, 500].find(each => each * size / block >= (rows ? 13 : 36))
      ?? block * 20;
    for (let rank = Math.ceil(first / step) * step; rank < end; rank += step) put(rank, false);
  }

  blockUnder(event) {
    const box = this.canvas.getBoundingClientRect(), scale = this.width / box.width;
    const row = Math.floor(((event.clientY - box.top) * scale - MAP_TOP) / this.size);
    const column = Math.floor(((event.clientX - box.left) * scale - MAP_LEFT) / this.size);
    return Math.min(row, column) >= 0 && Math.max(row, column) < this.side &&
      [this.blocks[row * this.side + column], ...this.ranksAt(row, column)];
  }

  hover(event) {
    const [block, from, to] = this.blockUnder(event) || [], {cells, hostOf, ranks} = this.fabric;
    if (!block || Math.max(from, to) >= ranks || (from === to && this.block === 1)) return showTip();
    const name = rank => this.block === 1 ? `${hostOf(rank)} (rank ${rank})`
      : `${hostOf(rank)} … ${hostOf(Math.min(rank + this.block, ranks) - 1)}`;
    const lines = [`${name(from)} → ${name(to)}`];
    if (this.block > 1) {
      lines.push("click to zoom in");
    } else if (block.cell >= 0) {
      const flags = cells.flags(block.cell), [rate, time] = cells.figures.map(read => read(block.cell));
      const share = cells.shares[0](block.cell);
      lines.push(OUTCOMES[flags & 7] + (flags & FELL_BACK ? ", but fell back to TCP" : ""));
      if (rate) lines.push(`${showRate(rate)} and ${showMicroseconds(time)} in its round`);
      if (share) lines.push(`${Math.round(100 * share)}% of the usual bandwidth` +
                            (flags & TESTED_ALONE ? " when tested alone" : ""));
    }
    showTip(event, lines.join("\n"));
  }

  zoom(event) {
    const [block, from, to] = this.blockUnder(event) || [], {ranks} = this.fabric;
    if (!block || this.view.span <= 32) return;
    const span = Math.max(32, Math.ceil(this.view.span / 32));
    const corner = rank => Math.max(0, Math.min(rank + (this.block >> 1) - (span >> 1), ranks - span));
    this.view.show({from: corner(from), to: corner(to), span});
  }
}

function showTip(event, text) {
  const tip = document.getElementById("tip") ?? document.body.appendChild(html("div", {id: "tip"}));
  tip.hidden = !event;
  if (!event) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 14}px`;
}

function mapLegend(measured) {
  const swatch = (block, text) => {
    const canvas = html("canvas", {width: 32, height: 32, style: "width: 16px"});
    paintBlock(canvas.getContext("2d"), block, 0, 0, 32);
    return html("span", {}, canvas, text);
  };
  const speeds = measured ? ["usual", "2× worse", "4× worse", "8× or more"] : ["works"];
  return html("div", {class: "legend"},
    speeds.map((text, i) => swatch({works: 1, logs: -i}, text)), swatch({failed: true}, "failed"),
    swatch({fellBack: true}, "fell back to TCP"), swatch({lost: true}, "rank lost"));
}

// Each rank's median as a sender and as a receiver: one bad host among a thousand stands out here.
function hostCharts(fabric, rail) {
  const {cells, ranks, hostOf, result} = fabric;
  const rates = [0, 1].map(() => Array.from({length: ranks}, () => []));
  const nodeOf = objects(result.ranks).map(rank => rank.node ?? rank.host);
  const oneHost = new Set(nodeOf).size === 1;
  if (fabric.abridged && list(result.rails).length > 1) return [];
  cells.each(rail, {from: 0, to: 0, span: fabric.abridged ? 0 : ranks}, (cell, from, to) => {
    const rate = cells.figures[0](cell);
    if (!rate || (nodeOf[from] === nodeOf[to] && !oneHost)) return;
    rates[0][from].push(rate);
    rates[1][to].push(rate);
  });
  const sets = ["bytes_per_s", "received_bytes_per_s"].map((field, role) => rates[role]
    .map((all, rank) => [rank, fabric.abridged ? result.ranks[rank][field] : median(all), hostOf(rank)])
    .filter(point => isNumber(point[1])));
  const most = sets.flat().reduce((a, point) => Math.max(a, point[1]), 0);
  const ticks = linearAxis(ranks - 1).ticks.filter(tick => tick < ranks && Number.isInteger(tick));
  const x = {place: rank => rank / (ranks - 1), ticks, show: rank => shorten(hostOf(rank), 10)};
  return most ? sets.map((points, role) => chart({
    title: `Median of each rank as a ${role ? "receiver" : "sender"}`, dots: true, series: [{points}],
    x, y: {...linearAxis(most), show: showRate}})) : [];
}

function railSection(fabric, rail) {
  const name = list(fabric.result.rails)[rail], whole = {from: 0, to: 0, span: fabric.ranks};
  const back = html("button", {}, "Zoom out"), hint = html("span");
  const view = {show(square) {
    Object.assign(view, square).span === whole.span ? back.remove() : hint.after(back);
    maps.forEach(map => map.draw());
    hint.textContent = "Rows send, and columns receive." +
      (fabric.measured ? " Shades go by a pair's best figures." : "") +
      (maps[0].block > 1 ? ` A square is ${maps[0].block} by ${maps[0].block} pairs, and shows ` +
                           "any fault among them." : "") + (view.span > 64 ? " Click to zoom in." : "");
  }};
  const titles = fabric.measured ? ["Bandwidth", "Latency"] : [""];
  const maps = titles.map((_, metric) => new HeatMap(fabric, rail, metric, view));
  const section = html("section", {},
    html("h2", {}, name ? `All pairs on ${printable(name)}` : "All pairs"),
    html("p", {class: "hint"}, hint),
    html("div", {class: "row"}, maps.map((map, i) => html("figure", {}, html("h3", {}, titles[i]), map.canvas))),
    mapLegend(fabric.measured),
    html("div", {class: "row"}, fabric.measured && fabric.ranks > 8 ? hostCharts(fabric, rail) : []));
  back.addEventListener("click", () => view.show(whole));
  view.show(whole);
  return section;
}
