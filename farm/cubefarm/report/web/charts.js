// Scales and axes. Horizontal positions are percentages, so that a chart fits any width without being drawn again.

const LANE_HEIGHT = 30;

// A scale has round `ticks`, and `at`, which gives a value's place from 0 to 1.
function elapsedScale(high) {
  const unit = unitOfElapsed((high ||= 1));
  const power = unit.seconds * 10 ** Math.floor(Math.log10(high / unit.seconds / 4));
  const step = power * [1, 2, 5, 10].find((factor) => high / (power * factor) <= 5);
  const ticks = Array.from({ length: Math.floor(high / step) + 1 }, (_, n) => n * step);
  return { at: (value) => value / high, ticks, format: (tick) => elapsed(tick, unit) };
}

function logScale(values) {
  const [low, high] = [least(values) / 1.08, most(values) * 1.08];
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, n) => 10 ** (first + n));
  const candidates = [[1, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2, 2.2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]]
    .map((factors) => powers.flatMap((power) => factors.map((factor) => factor * power)))
    .map((ticks) => ticks.filter((tick) => low <= tick && tick <= high));
  const ticks = candidates.find((ticks) => ticks.length <= 5) ?? candidates.at(-1);
  return { at: (value) => Math.log(value / low) / Math.log(high / low), ticks };
}

const tooltip = (text) => svg("title", {}, text);
const chart = (height, ...marks) => html("div", { class: "chart" }, svg("svg", { height }, marks));
const fromTop = (scale, value) => percent(1 - scale.at(value));

function vertical(place, kind) {
  return svg("line", { class: kind, x1: percent(place), x2: percent(place), y1: 0, y2: "100%" });
}

const horizontal = (y, kind) => svg("line", { class: kind, x1: 0, x2: "100%", y1: y, y2: y });

const xAxis = (scale, format) =>
  scale.ticks.map((tick) => [
    vertical(scale.at(tick), "rule"),
    svg("text", { class: "tick", x: percent(scale.at(tick)), y: "100%", dy: 16, "text-anchor": "middle" }, format(tick)),
  ]);

const leftLabel = (y, ...text) => svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, text);
const yAxis = (scale, format) =>
  scale.ticks.map((tick) => [horizontal(fromTop(scale, tick), "rule"), leftLabel(fromTop(scale, tick), format(tick))]);

// A chart with a row for each name. `drawLane` gets a lane's place and the height of its middle.
function laneChart(names, backdrop, drawLane, laneHeight = LANE_HEIGHT) {
  const lanes = names.map((name, place) => {
    const middle = (place + 0.5) * laneHeight;
    const short = name.length > 20 ? `${name.slice(0, 6)}…${name.slice(-13)}` : name;
    return [leftLabel(middle, short, tooltip(name)), drawLane(place, middle)];
  });
  const drawn = chart(names.length * laneHeight, backdrop, lanes);
  drawn.classList.add("lanes");
  return drawn;
}
