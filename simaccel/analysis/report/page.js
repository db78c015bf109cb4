// Draws each <canvas> from the JSON beside it, and sorts tables. Users' names go only through fillText and textContent.
"use strict";

const FAINT = "#667085", LINE = "#e8ebf0";
const tip = document.getElementById("tip");
const whole = (value) => Math.round(value).toLocaleString("en");

function short(value) {
  const power = value && (value < 0.1 || value >= 1000) ? Math.floor(Math.log10(value) / 3 + 1e-9) : 0;
  return `${+(value / 1000 ** power).toPrecision(4)}${power ? ("pnµm kMGTP"[power + 4] ?? `e${3 * power}`) : ""}`;
}

function tell(event, text) {
  tip.hidden = !text;
  tip.textContent = text || "";
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function clear(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

function write(pen, text, x, y, align, room) {
  pen.fillStyle = FAINT;
  pen.textAlign = align;
  pen.fillText(text, x, y, room);
}

function roundTicks(low, high) {
  const rough = (high - low) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

// An axis over `values` from pixel `from` to pixel `to`: by category, or by ratio where the values span a decade.
function axis({ categories, linear }, values, from, to) {
  const least = values.reduce((a, b) => Math.min(a, b), Infinity), most = values.reduce((a, b) => Math.max(a, b), 0);
  const byRatio = !categories && !linear && least > 0 && most > 10 * least;
  const warp = byRatio ? Math.log10 : (value) => value;
  const margin = categories ? 0.5 : (warp(most) - warp(least)) / 16 || most / 8 || 1;
  const low = categories ? -margin : warp(least) - margin;
  const high = (categories ? categories.length - 1 : warp(most)) + margin;
  let ticks = roundTicks(low, high).filter((value) => value >= 0).map((value) => [value, short(value)]);
  if (categories) ticks = categories.map((name, i) => [i, name]).filter(([i]) => i % Math.ceil(categories.length / 8) === 0);
  if (byRatio) {
    ticks = [];
    for (let power = Math.floor(low); power <= high; power++)
      for (const value of (high - low > 2.5 ? [1] : [1, 2, 5]).map((factor) => factor * 10 ** power))
        if (warp(value) >= low && warp(value) <= high) ticks.push([value, short(value)]);
  }
  return { ticks, at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from) };
}

function scatter(canvas, chart) {
  const points = chart.series.flatMap((series) => series.points), height = 290, left = 62, bottom = height - 38;
  let x, y;
  canvas.onpointermove = (event) => {
    let nearest, reach = 14;
    for (const [across, up, text] of points) {
      const distance = Math.hypot(x.at(across) - event.offsetX, y.at(up) - event.offsetY);
      if (text && distance <= reach) [nearest, reach] = [text, distance];
    }
    tell(event, nearest);
  };
  return () => {
    const pen = clear(canvas, height), right = canvas.clientWidth - 12;
    if (!points.length) return write(pen, "nothing to show", right / 2, height / 2, "center");
    x = axis(chart.x, points.map((point) => point[0]), left, right);
    y = axis(chart.y, points.map((point) => point[1]), bottom, 6);
    for (const [value, text] of x.ticks) {
      write(pen, text, x.at(value), bottom + 11, "center", (right - left) / x.ticks.length);
      pen.fillStyle = LINE;
      pen.fillRect(x.at(value), 6, 1, bottom - 6);
    }
    for (const [value, text] of y.ticks) {
      write(pen, text, left - 6, y.at(value), "right");
      pen.fillStyle = LINE;
      pen.fillRect(left, y.at(value), right - left, 1);
    }
    write(pen, chart.x.label, (left + right) / 2, height - 9, "center");
    pen.rotate(-Math.PI / 2);
    write(pen, chart.y.label, -bottom / 2, 7, "center");
    pen.rotate(Math.PI / 2);
    for (const { colour, points: own, line, dots } of chart.series) {
      pen.fillStyle = pen.strokeStyle = colour;
      pen.lineWidth = 2;
      pen.globalAlpha = 0.8;
      pen.beginPath();
      if (line) own.forEach(([across, up]) => pen.lineTo(x.at(across), y.at(up)));
      pen.stroke();
      for (const [across, up] of dots ? own : []) {
        pen.beginPath();
        pen.arc(x.at(across), y.at(up), own.length > 1000 ? 2 : 3.5, 0, 2 * Math.PI);
        pen.fill();
      }
    }
  };
}

// The index of the first value above `limit`.
function firstAbove(sorted, limit) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

async function unpackLane({ name, packed }) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const numbers = new Float64Array(await new Response(stream).arrayBuffer()), count = numbers.length / 3;
  const [gap, length, layer] = [0, 1, 2].map((part) => numbers.subarray(part * count, (part + 1) * count));
  const end = new Float64Array(count), before = new Float64Array(count + 1);
  for (let i = 0; i < count; i++) {
    end[i] = (i ? end[i - 1] : 0) + gap[i] + length[i];
    before[i + 1] = before[i] + length[i];
  }
  const busyUntil = (time, run) => before[run] + (run < count ? Math.max(time - end[run] + length[run], 0) : 0);
  return { name, end, length, layer, busyUntil };
}

// A pixel's shade is how busy its engine was then. It comes from running sums, so drawing costs the same at any size.
async function timeline(canvas, chart) {
  const lanes = await Promise.all(chart.lanes.map(unpackLane));
  const left = 104, top = 22, pitch = lanes.length > 16 ? 12 : 24;
  const colours = chart.colours.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  let from = 0, span = chart.cycles;
  const pixels = () => Math.max(canvas.clientWidth - left, 1);
  const timeAt = (event) => from + ((event.offsetX - left) / pixels()) * span;

  function draw() {
    const pen = clear(canvas, top + pitch * lanes.length), width = pixels(), step = span / width;
    const image = new ImageData(width, lanes.length);
    lanes.forEach((lane, row) => {
      let run = firstAbove(lane.end, from), busy = lane.busyUntil(from, run);
      for (let x = 0; x < width && run < lane.end.length; x++) {
        const time = from + (x + 1) * step, next = firstAbove(lane.end, time), total = lane.busyUntil(time, next);
        const atEdge = next > run && lane.length[run] > 5 * step, place = 4 * (row * width + x);
        image.data.set(colours[lane.layer[run] % colours.length], place);
        image.data[place + 3] = total > busy && !atEdge ? 40 + (215 * (total - busy)) / step : 0;
        [run, busy] = [next, total];
      }
    });
    const strip = new OffscreenCanvas(width, lanes.length);
    strip.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(strip, left, top, width, pitch * lanes.length);
    lanes.forEach((lane, row) => {
      pen.clearRect(left, top + row * pitch, width, pitch / 6);
      write(pen, lane.name, left - 8, top + (row + 0.6) * pitch, "right", left - 8);
    });
    for (const tick of roundTicks(from, from + span).filter(Number.isInteger)) {
      write(pen, whole(tick), left + (tick - from) / step + 3, 10, "left");
      pen.fillRect(left + (tick - from) / step, 4, 1, top - 4);
    }
  }

  function view(start, length) {
    span = length;
    from = Math.min(Math.max(start, 0), chart.cycles - span);
    draw();
  }

  canvas.onwheel = (event) => {
    event.preventDefault();
    const length = Math.min(Math.max(span * 1.003 ** event.deltaY, 8), chart.cycles), time = timeAt(event);
    view(time - ((time - from) * length) / span, length);
  };
  canvas.ondblclick = () => view(0, chart.cycles);
  canvas.onpointermove = (event) => {
    if (event.buttons) return view(from - (event.movementX / pixels()) * span, span);
    const lane = lanes[Math.floor((event.offsetY - top) / pitch)], time = timeAt(event);
    if (!lane || time < from) return tell(event);
    const run = firstAbove(lane.end, time), start = lane.end[run] - lane.length[run];
    const isUnder = start <= time + span / pixels();
    tell(event, isUnder && `${chart.layers[lane.layer[run]]}\n${lane.name}: ${whole(start)} to ${whole(lane.end[run])}`);
  };
  return draw;
}

for (const heading of document.querySelectorAll("th")) {
  heading.onclick = () => {
    const body = heading.closest("table").tBodies[0];
    const sign = (heading.dataset.sign = -(heading.dataset.sign || 1));
    const cell = (row) => row.cells[heading.cellIndex];
    const order = (a, b) => a.dataset.value - b.dataset.value || a.textContent.localeCompare(b.textContent);
    body.append(...[...body.rows].sort((a, b) => sign * order(cell(a), cell(b))));
  };
}

const drawn = Promise.all(
  [...document.querySelectorAll("canvas")].map(async (canvas) => {
    const chart = JSON.parse(canvas.nextElementSibling.textContent);
    const draw = await { scatter, timeline }[chart.kind](canvas, chart);
    canvas.onpointerleave = (event) => tell(event);
    addEventListener("resize", draw);
    draw();
  }),
);
