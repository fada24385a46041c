// Draws the timeline and the matrix of waits from the JSON of chart_data.cpp, whose times are tenths of microseconds.
// Texts from the records reach the page only through textContent and fillText.
'use strict';
const byId = id => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);
const [COLLECTIVE, TRANSFER, UNFINISHED, UNTIMED, RUN] = [0, 1, 2, 3, 4];
const FONT = '11px Inter, system-ui, sans-serif';
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function element(parent, tag, text) {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

// With `step`, it has the digits that tell times so far apart from each other.
function timeText(ticks, step) {
  const scale = step ? Math.max(ticks, step) : ticks;
  if (ticks === 0) return '0';
  if (scale >= 12e8 && (!step || step >= 6e8)) return `${+(ticks / 6e8).toFixed(1)} min`;
  const [unit, name] = scale >= 1e7 ? [1e7, 's'] : scale >= 1e4 ? [1e4, 'ms'] : [10, 'µs'];
  const digits = step ? Math.ceil(-Math.log10(step / unit) - 1e-9) : 2 - Math.floor(Math.log10(ticks / unit));
  return `${(ticks / unit).toFixed(clamp(digits, 0, 7))} ${name}`;
}

function palette() {
  const style = getComputedStyle(document.documentElement);
  const names = ['card', 'ink', 'faint', 'line', 'idle', 'call', 'wait', 'transfer', 'untimed', 'fault'];
  return Object.fromEntries(names.map(name => [name, style.getPropertyValue(`--${name}`)]));
}

function prepare(canvas, width, height) {
  const scale = window.devicePixelRatio;
  Object.assign(canvas, {width: width * scale, height: height * scale});
  Object.assign(canvas.style, {width: `${width}px`, height: `${height}px`});
  const pen = canvas.getContext('2d');
  pen.scale(scale, scale);
  pen.font = FONT;
  pen.textBaseline = 'middle';
  return pen;
}

function showTip(event, text) {
  const tip = byId('tip');
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = '0';
  tip.style.left = `${clamp(event.clientX + 14, 0, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
}

function pointIn(canvas, event) {
  const box = canvas.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

// Labels go at every nth place, with n a power of two.
const labelStep = (room, needed) => 2 ** Math.max(0, Math.ceil(Math.log2(needed / room)));

class Timeline {
  constructor(canvas) {
    this.canvas = canvas;
    this.rows = data.rows.map(row => ({...row, spans: Timeline.unpack(row.spans)}));
    this.rowHeight = clamp(Math.floor(520 / this.rows.length), this.rows.length > 512 ? 1 : 2, 20);
    this.top = data.births.length ? 38 : 22;
    this.left = 26 + 6.5 * Math.max(3, ...this.rows.map(row => row.label.length));
    this.selection = null;
    this.addViews();
    this.addLegend();
    canvas.onpointerdown = event => {
      canvas.setPointerCapture(event.pointerId);
      this.selection = Array(2).fill(pointIn(canvas, event)[0]);
    };
    canvas.onpointermove = event => this.move(event);
    canvas.onpointerup = () => this.zoomToSelection();
    canvas.onpointerleave = event => showTip(event, '');
    canvas.ondblclick = () => this.zoomOut();
  }

  static unpack(numbers) {
    const spans = [];
    for (let at = 0, begin = 0; at < numbers.length; at += 6) {
      const [after, length, waited, kind, text, number] = numbers.slice(at, at + 6);
      begin += after;
      spans.push({begin, end: begin + length, waited, kind, text, number});
    }
    return spans;
  }

  addViews() {
    const spans = this.rows.flatMap(row => row.spans);
    const first = spans.reduce((time, span) => Math.min(time, span.begin), data.length);
    const last = spans.reduce((time, span) => Math.max(time, span.end), 0);
    // Where a rank began its last few calls before that time.
    const shortlyBefore = time => {
      const begins = this.rows.map(row => row.spans.filter(span => span.begin <= time).slice(-24)[0]?.begin);
      const known = begins.filter(begin => begin !== undefined).sort((a, b) => a - b);
      return known.length ? known[known.length >> 1] : 0;
    };
    const views = {};
    if (data.fault !== null) {
      const from = shortlyBefore(data.fault);
      views['At the fault'] = [from, data.fault + (data.fault - from) / 4];
    }
    if (spans.length) views['Last calls'] = [shortlyBefore(last), last];
    views['Whole job'] = [0, data.length];
    for (const [name, view] of Object.entries(views))
      element(byId('views'), 'button', name).onclick = () => this.show(...view);
    element(byId('views'), 'button', 'Zoom out').onclick = () => this.zoomOut();
    this.setView(...(spans.length ? [first, Math.max(last, data.fault ?? 0)] : views['Whole job']));
    if (this.rows.length < data.participants)
      byId('timeline-note').append(` It shows ${this.rows.length} of ${data.participants} ranks, with those named above.`);
  }

  addLegend() {
    const has = test => this.rows.some(row => row.spans.some(test));
    const entries = [
      ['call', 'Collective', has(span => span.kind === COLLECTIVE || span.kind === RUN)],
      ['wait', 'Waiting for the last rank to arrive', has(span => span.waited > 0)],
      ['transfer', 'Send or receive', has(span => span.kind === TRANSFER)],
      ['untimed', 'Put on a stream or in a graph', has(span => span.kind === UNTIMED)],
      ['fault', 'Did not finish', has(span => span.kind === UNFINISHED)],
      ['idle', 'In no recorded call', true]];
    for (const [color, text] of entries.filter(entry => entry[2])) {
      const item = element(byId('legend'), 'li', '');
      element(item, 'i', '').style.background = `var(--${color})`;
      item.append(text);
    }
    const marks = [['|', 'Heard of a failure', row => row.failures.length], ['✕', 'Died', row => row.died]];
    for (const [mark, text] of marks.filter(entry => this.rows.some(entry[2]))) {
      const item = element(byId('legend'), 'li', '');
      element(item, 'b', mark);
      item.append(text);
    }
  }

  setView(from, to) {
    const margin = Math.max((to - from) / 80, 10);
    [this.from, this.to] = [Math.max(from, 0) - margin, Math.min(to, data.length) + margin];
  }

  show(from, to) {
    this.setView(from, to);
    this.draw();
  }

  zoomOut() {
    const length = this.to - this.from;
    this.show(this.from - length, this.to + length);
  }

  zoomToSelection() {
    const ends = this.selection;
    this.selection = null;
    if (!ends || Math.abs(ends[1] - ends[0]) < 4) return this.draw();
    this.show(...ends.map(x => clamp(this.timeAt(x), 0, data.length)).sort((a, b) => a - b));
  }

  xOf(time) { return this.left + (time - this.from) / (this.to - this.from) * (this.width - this.left); }
  timeAt(x) { return this.from + (x - this.left) / (this.width - this.left) * (this.to - this.from); }

  move(event) {
    const [x, y] = pointIn(this.canvas, event);
    if (this.selection) {
      this.selection[1] = x;
      this.draw();
      return showTip(event, '');
    }
    const row = this.rows[Math.floor((y - this.top) / this.rowHeight)];
    if (!row) return showTip(event, '');
    const distance = span => Math.max(this.xOf(span.begin) - x, x - this.xOf(span.end), 0);
    const span = row.spans.reduce((best, one) => distance(one) <= (best ? distance(best) : 3) ? one : best, null);
    showTip(event, [row.name, ...(span && x >= this.left ? Timeline.describe(span) : [])].join('\n'));
  }

  static describe(span) {
    const waited = span.waited > 0 ? `, of which ${timeText(span.waited)} waiting for the last rank` : '';
    if (span.kind === RUN) return [`${span.number} calls, drawn as one`, `${timeText(span.text)} in them${waited}`];
    const text = data.texts[span.text].replace(' #1', ` #${span.number}`);
    return span.kind === UNTIMED ? [text] : [text, timeText(span.end - span.begin) + waited];
  }

  draw() {
    this.width = this.canvas.parentElement.clientWidth;
    const bottom = this.top + this.rows.length * this.rowHeight;
    const pen = prepare(this.canvas, this.width, bottom + 6);
    const colors = palette();
    this.drawLabels(pen, colors);
    pen.beginPath();
    pen.rect(this.left, 0, this.width, bottom + 6);
    pen.clip();
    this.drawAxis(pen, colors, bottom);
    this.rows.forEach((row, index) => this.drawRow(pen, colors, row, this.top + index * this.rowHeight));
    this.drawMarks(pen, colors, bottom);
    if (!this.selection) return;
    pen.globalAlpha = 0.18;
    pen.fillStyle = colors.ink;
    pen.fillRect(this.selection[0], this.top, this.selection[1] - this.selection[0], bottom - this.top);
  }

  drawAxis(pen, colors, bottom) {
    const least = (this.to - this.from) * 110 / (this.width - this.left);
    const unit = least > 3e8 ? 6e8 : 1;
    const power = 10 ** Math.floor(Math.log10(Math.max(least / unit, 1)));
    const step = unit * power * [1, 2, 5, 10].find(factor => unit * power * factor >= least);
    pen.textAlign = 'left';
    for (let tick = Math.max(Math.ceil(this.from / step), 0); tick * step < this.to; ++tick) {
      const x = Math.round(this.xOf(tick * step));
      const text = timeText(tick * step, step);
      pen.fillStyle = colors.line;
      pen.fillRect(x, 2, 1, bottom);
      pen.fillStyle = colors.faint;
      if (x + 5 + pen.measureText(text).width < this.width) pen.fillText(text, x + 5, 8);
    }
  }

  // Those whom the verdict names come first, and the others make way.
  drawLabels(pen, colors) {
    const step = labelStep(this.rowHeight, this.rowHeight >= 12 ? 12 : 28);
    const taken = [];
    pen.textAlign = 'right';
    pen.fillStyle = colors.faint;
    pen.fillText('Rank', this.left - 14, 8);
    for (const isBlamed of [true, false]) {
      this.rows.forEach((row, index) => {
        const y = this.top + (index + 0.5) * this.rowHeight - (this.rowHeight > 5 ? 0.5 : 0);
        if (row.blamed !== isBlamed || (!isBlamed && index % step)) return;
        pen.fillStyle = isBlamed ? colors.fault : colors.faint;
        if (isBlamed) pen.fill(new Path2D(`M${this.left - 10} ${y - 4}l7 4l-7 4z`));
        if (taken.some(other => Math.abs(other - y) < 11)) return;
        taken.push(y);
        pen.font = isBlamed ? `bold ${FONT}` : FONT;
        pen.fillText(row.label, this.left - 14, y);
      });
    }
    pen.font = FONT;
  }

  drawRow(pen, colors, row, y) {
    const height = this.rowHeight - (this.rowHeight >= 12 ? 3 : this.rowHeight > 3 ? 1 : 0);
    const box = (color, from, to, least) => {
      const left = Math.max(this.xOf(from), -9);
      pen.fillStyle = color;
      pen.fillRect(left, y, Math.max(Math.min(this.xOf(to), this.width) - left, least), height);
    };
    if (row.last >= row.born) box(colors.idle, row.born, row.last, 0);
    const kinds = [colors.call, colors.transfer, colors.fault, colors.untimed];
    for (const span of row.spans) {
      if (span.end < this.from || span.begin > this.to) continue;
      if (span.kind === RUN) {
        // The stronger its colour, the more of its time the rank spent in calls.
        pen.globalAlpha = 0.15 + 0.85 * span.text / Math.max(span.end - span.begin, 1);
        box(2 * span.waited > span.text ? colors.wait : colors.call, span.begin, span.end, 0);
        pen.globalAlpha = 1;
      } else {
        box(colors.wait, span.begin, span.begin + span.waited, 0);
        box(kinds[span.kind], span.begin + span.waited, span.end, span.kind >= UNFINISHED ? 2 : 0.6);
      }
    }
    for (const time of row.failures.filter(one => one >= this.from)) box(colors.ink, time, time, 2);
  }

  drawMarks(pen, colors, bottom) {
    let free = 0;
    pen.textAlign = 'left';
    for (const [time, how] of data.births) {
      const x = Math.round(this.xOf(time));
      if (x < this.left || x < free) continue;
      pen.fillStyle = colors.faint;
      for (let y = 20; y < bottom; y += 6) pen.fillRect(x, y, 1, 3);
      const width = pen.measureText(how).width;
      pen.fillText(how, x + 5 + width < this.width ? x + 5 : x - 5 - width, 26);
      free = x + width + 10;
    }
    this.rows.forEach((row, index) => {
      if (!row.died) return;
      // A cross that is larger than its row would hide the others, unless it is one that the verdict is about.
      const size = row.blamed || this.rowHeight >= 12 ? 4 : this.rowHeight / 2;
      const [x, y] = [this.xOf(row.last) + size + 3, this.top + (index + 0.45) * this.rowHeight];
      const cross = new Path2D(`M${x - size} ${y - size}l${2 * size} ${2 * size}m0 ${-2 * size}l${-2 * size} ${2 * size}`);
      for (const [color, width] of size === 4 ? [[colors.card, 5], [colors.ink, 2]] : [[colors.ink, 1]]) {
        Object.assign(pen, {strokeStyle: color, lineWidth: width, lineCap: 'round'});
        pen.stroke(cross);
      }
    });
  }
}

class Matrix {
  constructor(canvas) {
    this.canvas = canvas;
    this.side = data.matrix.labels.length;
    this.cells = new Map();
    for (let at = 0, all = data.matrix.cells; at < all.length; at += 3)
      this.cells.set(all[at] * this.side + all[at + 1], all[at + 2]);
    this.longest = [...this.cells.values()].reduce((a, b) => Math.max(a, b), 1);
    this.left = 30 + 6.5 * Math.max(2, ...data.matrix.labels.map(label => label.length));
    this.top = 38;
    canvas.onpointermove = event => showTip(event, this.describe(...pointIn(canvas, event)));
    canvas.onpointerleave = event => showTip(event, '');
  }

  describe(x, y) {
    const [waiter, awaited] = [y - this.top, x - this.left].map(offset => Math.floor(offset / this.cell));
    const [who, whom] = [data.matrix.names[waiter], data.matrix.names[awaited]];
    const length = this.cells.get(waiter * this.side + awaited);
    return who && whom ? `${who} waited for ${whom}: ${length ? timeText(length) : 'not recorded'}` : '';
  }

  draw() {
    const width = this.canvas.parentElement.clientWidth;
    const cell = this.cell = Math.min((width - this.left - 8) / this.side, 44);
    const size = cell * this.side;
    const pen = prepare(this.canvas, width, this.top + size + 30);
    const colors = palette();
    const gap = cell > 8 ? 1 : 0;
    const paint = (share, x, y, across, down) => {
      pen.fillStyle = `color-mix(in oklab, ${share < 0.5 ? colors.wait : colors.fault} ${200 * share % 100.001}%, ${
        share < 0.5 ? colors.idle : colors.wait})`;
      pen.fillRect(x, y, across, down);
    };
    pen.fillStyle = colors.idle;
    pen.fillRect(this.left, this.top, size - gap, size - gap);
    for (const [key, length] of [...this.cells].sort((a, b) => a[1] - b[1])) {
      const [x, y] = [this.left + key % this.side * cell, this.top + Math.floor(key / this.side) * cell];
      paint(length / this.longest, x, y, Math.max(cell, 2) - gap, Math.max(cell, 2) - gap);
    }
    pen.fillStyle = colors.card;
    for (let line = 1; gap && line < this.side; ++line) {
      pen.fillRect(this.left + line * cell - 1, this.top, 1, size);
      pen.fillRect(this.left, this.top + line * cell - 1, size, 1);
    }
    const scale = Math.min(size, 140) - 1;
    for (let x = 0; x < scale; ++x) paint(x / scale, this.left + x, this.top + size + 12, 1.5, 8);
    pen.fillStyle = colors.faint;
    pen.fillText(`0 to ${timeText(this.longest)}`, this.left + scale + 8, this.top + size + 16);
    this.drawLabels(pen, colors, size);
  }

  // Those whom the verdict names come first, and the others make way.
  drawLabels(pen, colors, size) {
    const {labels, blamed} = data.matrix;
    const step = labelStep(this.cell, this.side > 99 ? 28 : 20);
    const taken = [];
    for (const index of [...blamed, ...[...labels.keys()].filter(one => one % step === 0)]) {
      const [middle, half] = [(index + 0.5) * this.cell, pen.measureText(labels[index]).width / 2 + 2];
      if (taken.some(([other, room]) => Math.abs(other - middle) < Math.max(half + room, 11))) continue;
      taken.push([middle, half]);
      pen.fillStyle = blamed.includes(index) ? colors.fault : colors.faint;
      pen.textAlign = 'center';
      pen.fillText(labels[index], this.left + middle, this.top - 9);
      pen.textAlign = 'right';
      pen.fillText(labels[index], this.left - 7, this.top + middle);
    }
    pen.fillStyle = colors.faint;
    pen.textAlign = 'center';
    pen.fillText('For this rank', this.left + size / 2, 8);
    pen.rotate(-Math.PI / 2);
    pen.fillText('This rank waited', -this.top - size / 2, 8);
  }
}

const charts = [new Timeline(byId('timeline')), ...(byId('matrix') ? [new Matrix(byId('matrix'))] : [])];
const drawAll = () => charts.forEach(chart => chart.draw());
addEventListener('resize', drawAll);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', drawAll);
drawAll();
